"""Isolation by Linux namespaces: the parent and its children see a machine of their own."""

import shutil
import subprocess
from pathlib import Path
from typing import IO

from warpsmith.sandbox.launch import Launch, launch_subprocess
from warpsmith.sandbox.policy import Policy

_SCRATCH = ["/scratch", "/dev/shm"]
# As process 1, the parent cannot be killed by its children, and takes them all along when it ends.
_NAMESPACES = ["--unshare-all", "--as-pid-1", "--die-with-parent", "--new-session"]


class Bubblewrap:
    name = "bubblewrap"

    def obstacle(self) -> str | None:
        if not (program := shutil.which("bwrap")):
            return "bubblewrap is not installed (`apt install bubblewrap`)."
        mounts = ["--ro-bind", "/", "/", "--proc", "/proc", "--size", "4096", "--tmpfs", "/tmp"]
        trial = subprocess.run(
            [program, *_NAMESPACES, *mounts, "/bin/true"], capture_output=True, text=True
        )
        if trial.returncode:
            return (
                f"bubblewrap fails ({trial.stderr.strip()}). "
                "It must be version 0.7 or later, and be allowed to create user namespaces."
            )
        return None

    def launch(self, policy: Policy, folder: Path, log: IO[bytes]) -> Launch:
        command = [str(shutil.which("bwrap")), *_NAMESPACES, "--cap-drop", "ALL"]
        command += ["--proc", "/proc", "--dev", "/dev"]
        for scratch in _SCRATCH:
            command += ["--size", str(policy.disk_bytes), "--tmpfs", scratch]
        for option, paths in (
            ("--ro-bind", policy.all_readable()),
            ("--bind", policy.writable),
            ("--dev-bind", policy.devices),
        ):
            for path in paths:
                command += [option, str(path), str(path)]
        command += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/"]
        return launch_subprocess(policy, log, _SCRATCH, command)
