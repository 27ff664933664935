"""The few calls of the CUDA driver that torch does not offer."""

import ctypes
from functools import cache
from typing import Any

import torch

_OUT_OF_MEMORY = 2
_NON_BLOCKING = 1


@cache
def _libcuda() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call_driver(function: str, *arguments: Any) -> None:
    if status := _libcuda()[function](*arguments):
        kind = torch.OutOfMemoryError if status == _OUT_OF_MEMORY else RuntimeError
        raise kind(f"{function} failed with CUDA error {status}")


def private_stream() -> torch.cuda.Stream:
    """torch hands out the same 32 streams in turn, so one of those could be anyone's."""
    torch.cuda.synchronize()  # makes torch's context current in this thread
    handle = ctypes.c_void_p()
    call_driver("cuStreamCreate", ctypes.byref(handle), _NON_BLOCKING)
    return torch.cuda.ExternalStream(handle.value)


def unpin_cache_lines() -> None:
    """Lines loaded with `evict_last` outlive any amount of other traffic, until this is called."""
    _libcuda().cuCtxResetPersistingL2Cache()  # its only error: a GPU too old to pin lines
