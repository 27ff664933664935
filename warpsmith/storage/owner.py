"""The process that a run belongs to."""

import os
import socket
from functools import cache

import psutil

from warpsmith.storage.row import Document

CLOCK_STEP_SECONDS = 5  # a process's start time moves when the system's clock is adjusted


def this_process() -> Document:
    return {"host": socket.gethostname(), "pid": os.getpid(), "born": _birth(os.getpid())}


@cache
def _birth(pid: int) -> float:
    """Read once, so that it stays equal to the stored one."""
    return psutil.Process(pid).create_time()


def is_alive_here(owner: Document) -> bool:
    try:
        process = psutil.Process(owner["pid"])
        is_same = abs(process.create_time() - owner["born"]) <= CLOCK_STEP_SECONDS
        return bool(_is_local(owner) and is_same and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def is_gone(owner: Document) -> bool:
    """Of a process on another machine, that cannot be known."""
    return _is_local(owner) and not is_alive_here(owner)


def _is_local(owner: Document) -> bool:
    return bool(owner["host"] == socket.gethostname())
