"""The process that a run belongs to."""

import socket

import psutil

from warpsmith.storage.row import Document

CLOCK_STEP_SECONDS = 5  # a process's start time moves when the system's clock is adjusted
_THIS = psutil.Process()


def this_process() -> Document:
    return {"host": socket.gethostname(), "pid": _THIS.pid, "born": _THIS.create_time()}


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
