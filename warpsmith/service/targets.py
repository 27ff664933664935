"""Turns a job's target and files into contexts. That runs the user's code."""

import os
import signal
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from warpsmith.agent.progress import Progress
from warpsmith.agent.target import Captured, captured_into, is_whole_model, read_captured
from warpsmith.context.capture import MANIFEST
from warpsmith.context.source import ContextSource
from warpsmith.errors import BadInput
from warpsmith.evaluators.device import Device, DeviceType
from warpsmith.kernels.catalog import op_names, read_candidate, read_target
from warpsmith.storage.database import Database
from warpsmith.storage.plan import Plan
from warpsmith.storage.work import Work
from warpsmith.workers.workers import Workers, ask

BUDGETS = {"max_requests", "max_seconds", "max_total_tokens", "max_cost"}
# No run's clock covers these two, and a job that hangs would hold its schedule up for good.
LOAD_SECONDS = 120
CAPTURE_SECONDS = 3600  # a large model's download included

Files = Mapping[str, str]


class Target:
    """An op is read at once, so that a mistake in it shows before the workers start."""

    def __init__(self, work: Work, files: Files) -> None:
        self._work, self._files = work, files
        self._context: ContextSource | None = None
        own, name = None, work.target
        with _among(files), _within(max(LOAD_SECONDS, work.timeout), f"Loading {name}"):
            is_op = name in op_names() or (
                name in files and Path(name).name != MANIFEST and not is_whole_model(name)
            )
            if is_op:
                self._context = read_target(name, work.variant)
                own = read_candidate(Path(work.own), self._context) if work.own else None
            elif work.workloads or work.batch_invariant or work.own:
                raise BadInput(
                    "--workload, --batch-invariant and --from are for one op. Give them with one "
                    "of the files that `warpsmith capture` writes."
                )
        self.plan = work.plan(own)
        self.is_model = not is_op and not work.for_serving

    def contexts(self, database: Database, device: Device) -> list[ContextSource]:
        """An endpoint's follow its latest traffic."""
        if self._context:
            return [self._context]
        if not find_spec("transformers"):
            raise BadInput("A model needs Transformers. Install warpsmith[models] for the service.")
        from warpsmith.serving.settings import Settings
        from warpsmith.serving.targets import as_last_served, endpoint_contexts

        asked = Settings(model=self._work.target, dtype=self._work.dtype)
        return endpoint_contexts(database, as_last_served(database, asked, device), device)

    def plans(self, count: int) -> Iterator[Plan]:
        """The budgets that were given, in equal shares."""
        given = self._work.model_dump(include=BUDGETS, exclude_none=True)
        for n in range(count):
            shares = {
                name: (most + n) // count if isinstance(most, int) else most / count
                for name, most in given.items()
            }
            yield self.plan.model_copy(update=shares)

    def captured(self, workers: Workers, progress: Progress) -> Captured:
        progress.doing(f"Finding where the time of {self._work.target} goes")
        capture = partial(_capture, self._work, self._files, workers.device.type)
        with _within(max(CAPTURE_SECONDS, self._work.timeout), f"Capturing {self._work.target}"):
            if not os.environ.get("RAY_ADDRESS"):  # the embedded Ray's home has no hub's cache
                return capture()
            return ask(workers, lambda _: capture())


def _capture(work: Work, files: Files, device: DeviceType) -> Captured:
    """On the machine that has the device."""
    with _among(files), TemporaryDirectory(prefix="warpsmith-") as folder:
        if Path(work.target).name == MANIFEST:
            return read_captured(Path(work.target).parent)
        found = captured_into(Path(folder), work.target, work.dtype, device, lambda _: None)
        return Captured(Path(work.target), found.capture, found.contexts)


@contextmanager
def _among(files: Files) -> Iterator[None]:
    """With relative paths, messages name a file as its author does."""
    with TemporaryDirectory(prefix="warpsmith-") as folder, chdir(folder):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(text.encode())
        yield


class _Overdue(BaseException):
    """The user's code must not catch it."""


@contextmanager
def _within(seconds: float, activity: str) -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise _Overdue

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    except _Overdue:
        raise BadInput(
            f"{activity} took over {seconds:g} s. Look for what it waits for, or raise --timeout."
        ) from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
