"""In a sandbox, replaces each child with a runner under one of NVIDIA's tools."""

import os
import shlex
import sys
from pathlib import Path

from warpsmith.sandbox.channel import Channel

COMMAND_VARIABLE = "WARPSMITH_TOOL"


def preload() -> None:
    """A tool must see a process from its start, so nothing can be loaded ahead."""


def main(channel: Channel) -> None:
    descriptor = channel.connection.fileno()
    os.set_inheritable(descriptor, True)
    # Landlock shows the package but not the folder that it is in, which an import must list.
    Path("packages").mkdir()
    Path("packages/warpsmith").symlink_to(Path(__file__).parents[1])
    os.environ["PYTHONPATH"] = f"{Path('packages').absolute()}:{os.environ['PYTHONPATH']}"
    tool = shlex.split(os.environ[COMMAND_VARIABLE])
    runner = [sys.executable, "-P", "-m", "warpsmith.evaluators.runner", str(descriptor)]
    os.execvp(tool[0], [*tool, *runner])
