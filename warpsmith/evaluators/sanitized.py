"""In a sandbox, replaces each child with a runner under compute-sanitizer."""

import os
import sys
from pathlib import Path

from warpsmith.sandbox.channel import Channel

_OPTIONS = ("--tool=memcheck", "--report-api-errors=no", "--show-backtrace=no", "--print-limit=1")


def preload() -> None:
    """The sanitizer must see a process from its start, so nothing can be loaded ahead."""


def main(channel: Channel) -> None:
    descriptor = channel.connection.fileno()
    os.set_inheritable(descriptor, True)
    os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"  # so that each tensor has its own bounds
    # Landlock shows the package but not the folder that it is in, which an import must list.
    Path("packages").mkdir()
    Path("packages/warpsmith").symlink_to(Path(__file__).parents[1])
    os.environ["PYTHONPATH"] = f"{Path('packages').absolute()}:{os.environ['PYTHONPATH']}"
    runner = [sys.executable, "-P", "-m", "warpsmith.evaluators.runner", str(descriptor)]
    os.execvp("compute-sanitizer", ["compute-sanitizer", *_OPTIONS, *runner])
