"""A process that works for the service, and lives only for as long as the service says so."""

import logging
import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection

from warpsmith.errors import WorkerFailed

LONGEST_LINE = 4000
KEPT_LINES = 3  # enough for an exception's message
INTERRUPTED = 130
_log = logging.getLogger(__name__)

# Children fork from a process that has imported torch, which saves each of them five seconds.
_FORKS = multiprocessing.get_context("forkserver")


def preload(*modules: str) -> None:
    _FORKS.set_forkserver_preload(["warpsmith.service.forkserver", *modules])


class Child:
    def __init__(
        self, work: Callable[[], None], until: float, labels: Mapping[str, object]
    ) -> None:
        """`until` is a reading of time.monotonic(), which all processes share."""
        self._labels = labels
        self._lines: deque[str] = deque(maxlen=KEPT_LINES)
        their_leash, self._leash = _FORKS.Pipe(duplex=False)
        output, their_output = _FORKS.Pipe(duplex=False)
        with their_leash, their_output:
            self._process = _FORKS.Process(
                target=_live, args=(work, until, their_leash, their_output)
            )
            try:
                self._process.start()
            except (OSError, EOFError) as error:
                raise WorkerFailed(
                    f"The service cannot start a process: {error}. Check the machine's free memory."
                ) from error
        os.set_blocking(self._leash.fileno(), False)  # a frozen child must not hold the service up
        self._reader = threading.Thread(target=self._read, args=[output], daemon=True)
        self._reader.start()

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    def extend(self, until: float) -> None:
        with suppress(OSError):
            self._leash.send(until)

    def interrupt(self) -> None:
        if self.is_alive and self._process.pid:
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, signal.SIGINT)

    def close(self) -> str:
        """Kills what is left of it, and says how it ended."""
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid or 0, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        self._leash.close()
        self._reader.join(timeout=1)
        status = self._process.exitcode or 0
        how = f"was killed ({signal.strsignal(-status)})" if status < 0 else f"ended with {status}"
        return "\n".join([f"Its process {how}.", *self._lines])

    def _read(self, output: Connection) -> None:
        with output, open(output.fileno(), errors="replace", closefd=False) as lines:
            while line := lines.readline(LONGEST_LINE):
                if text := line.rstrip():
                    self._lines.append(text)
                    _log.info("Output", extra={**self._labels, "text": text})


def _live(work: Callable[[], None], until: float, leash: Connection, output: Connection) -> None:
    os.setsid()  # so that a terminal's Ctrl-C reaches the service alone
    os.environ.pop("PYTHONSAFEPATH", None)
    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    threading.Thread(target=_obey, args=(until, leash), daemon=True).start()
    try:
        work()
    except KeyboardInterrupt:
        raise SystemExit(INTERRUPTED) from None


def _obey(until: float, leash: Connection) -> None:
    """The service may have died, hung, or lost the database. Another may then take the job."""
    with suppress(EOFError, OSError):
        while leash.poll(max(0, until - time.monotonic())):
            until = leash.recv()
    os.killpg(0, signal.SIGKILL)
