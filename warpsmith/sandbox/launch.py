"""A sandbox's parent, just started."""

import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Protocol

from warpsmith.sandbox.policy import Policy

PARENT_COMMAND = (sys.executable, "-P", "-u", "-m", "warpsmith.sandbox.parent")


class Process(Protocol):
    """As much of subprocess.Popen as a container can offer too."""

    def poll(self) -> int | None: ...

    def wait(self, timeout: float | None = None) -> int: ...

    def kill(self) -> None: ...


@dataclass(frozen=True)
class Launch:
    process: Process
    control: socket.socket
    """The owner's end of its connection with the parent."""
    scratch: list[str]
    """Folders that are emptied after each child. The first is its home."""
    confine: dict[str, list[str]] | None = None
    """Arguments for landlock.confine(), where each child must lock itself in."""


def parent_environment(policy: Policy, home: str) -> dict[str, str]:
    return {
        "HOME": home,
        "TMPDIR": home,
        "USER": "sandbox",
        "LANG": "C.UTF-8",
        "PATH": os.defpath,
        "PYTHONPATH": os.pathsep.join(map(str, policy.import_path())),
        **policy.environment,
    }


def last_words(log: IO[bytes]) -> str:
    log.seek(0)
    return "".join(log.read().decode(errors="replace").strip().splitlines()[-1:])


def launch_subprocess(
    policy: Policy,
    log: IO[bytes],
    scratch: list[str],
    wrapper: Sequence[str] = (),
    confine: dict[str, list[str]] | None = None,
) -> Launch:
    """`wrapper` is the command that the parent runs under."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [*wrapper, *PARENT_COMMAND, str(theirs.fileno())],
            env=parent_environment(policy, scratch[0]),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[theirs.fileno()],
            start_new_session=True,  # Ctrl-C is for the owner, who then closes the sandbox
        )
    return Launch(process, ours, scratch, confine)
