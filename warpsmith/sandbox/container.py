"""A container that its owner can treat as a subprocess."""

import subprocess
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    from docker import DockerClient

REMOVAL_SECONDS = 30


class Container:
    """Closes the client when it is killed. Every error of the engine is an OSError."""

    def __init__(self, client: "DockerClient", settings: dict[str, Any], log: IO[bytes]) -> None:
        self._client = client
        self._ended = threading.Event()
        self._removed = False
        # Unlike run(), create() never pulls. The engine removes what a killed owner leaves.
        self._container = client.containers.create(**settings, auto_remove=True, detach=True)
        try:
            # Before the start, or the last words of a quick failure would go with the container.
            output = self._container.attach(stdout=True, stderr=True, stream=True)
            threading.Thread(target=self._copy, args=(output, log), daemon=True).start()
            self._container.start()
        except BaseException:
            self.kill()
            raise

    def poll(self) -> int | None:
        return 0 if self._ended.is_set() else None

    def wait(self, timeout: float | None = None) -> int:
        if not self._ended.wait(timeout):
            raise subprocess.TimeoutExpired("container", timeout or 0)
        return 0

    def kill(self) -> None:
        if self._removed:
            return
        self._removed = True
        # Each of these fails if the engine got there first.
        with suppress(OSError):
            self._container.kill()
        with suppress(OSError):
            self._container.remove(force=True, v=True)
        with suppress(OSError):
            self._container.wait(condition="removed", timeout=REMOVAL_SECONDS)
        self._client.close()
        self._ended.set()

    def _copy(self, output: Iterable[bytes], log: IO[bytes]) -> None:
        try:
            with suppress(OSError, ValueError):  # the engine has gone, or the log is closed
                for chunk in output:
                    log.write(chunk)
        finally:
            self._ended.set()
