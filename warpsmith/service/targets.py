"""Turns a job's target and files into contexts. That runs the user's code."""

import os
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
from warpsmith.storage.work import Work
from warpsmith.workers.workers import Workers, ask

Files = Mapping[str, str]


class Target:
    """An op is read at once, so that a mistake in it shows before the workers start."""

    def __init__(self, work: Work, files: Files) -> None:
        self._work, self._files = work, files
        self._context: ContextSource | None = None
        own, name = None, work.target
        with _among(files):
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

    def captured(self, workers: Workers, progress: Progress) -> Captured:
        progress.doing(f"Finding where the time of {self._work.target} goes")
        capture = partial(_capture, self._work, self._files, workers.device.type)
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
