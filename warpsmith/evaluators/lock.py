"""One thing at a time on a device, across every warpsmith process of the machine."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from warpsmith.evaluators.device import Device

# Not TMPDIR or WARPSMITH_HOME, which differ between the users who share a device.
_FOLDER = Path("/tmp")


@contextmanager
def exclusive(device: Device) -> Iterator[None]:
    path = _FOLDER / f"warpsmith-{device.identity}.lock"
    # Opening and creating are two steps, since Linux refuses O_CREAT on another user's file here.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o444))
        path.chmod(0o444)
    with path.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
