"""Memory that the judge shares with one sandboxed process. Nothing else of the judge is in it."""

import ctypes
import fcntl
import math
import mmap
import os
from types import SimpleNamespace
from typing import Protocol

import torch

from warpsmith.evaluators.binding import Slot
from warpsmith.evaluators.driver import call_driver

_LAZY_PEER_ACCESS = 1
# Conda's Python is built against a libc so old that it has neither these nor os.memfd_create.
_CLOSE_ON_EXEC, _ALLOW_SEALING = 1, 2
_ADD_SEALS, _SEAL_SEALS, _SEAL_SHRINKING, _SEAL_GROWING = 1033, 1, 2, 4


class Arena(Protocol):
    size: int
    handle: str
    files: list[int]
    """With `handle`, what another process needs to open the same memory."""

    def bytes_at(self, offset: int, count: int) -> torch.Tensor: ...

    def close(self) -> None: ...


def view(arena: Arena, slot: Slot) -> torch.Tensor:
    dtype = vars(torch)[slot.dtype]
    size = math.prod(slot.shape) * dtype.itemsize
    return arena.bytes_at(slot.offset, max(size, 8))[:size].view(dtype).view(slot.shape)


class HostArena:
    def __init__(self, size: int, file: int | None = None) -> None:
        if file is None:
            file = _sealed_file(size)
        self.size, self.handle, self.files = size, "", [file]
        self._memory = mmap.mmap(file, size)

    def bytes_at(self, offset: int, count: int) -> torch.Tensor:
        return torch.frombuffer(self._memory, dtype=torch.uint8, count=count, offset=offset)

    def close(self) -> None:
        os.close(self.files.pop())  # the mapping goes with the last tensor that uses it


def _sealed_file(size: int) -> int:
    libc = ctypes.CDLL(None, use_errno=True)
    file: int = libc.memfd_create(b"arena", _CLOSE_ON_EXEC | _ALLOW_SEALING)
    if file < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    os.ftruncate(file, size)
    # If a candidate could shrink it, the judge's next read would end in SIGBUS.
    fcntl.fcntl(file, _ADD_SEALS, _SEAL_SHRINKING | _SEAL_GROWING | _SEAL_SEALS)
    return file


class _IpcHandle(ctypes.Structure):
    _fields_ = (("reserved", ctypes.c_ubyte * 64),)


class CudaArena:
    """Bypasses torch's allocator, because CUDA IPC exposes a whole segment of it."""

    def __init__(self, size: int, handle: str | None = None) -> None:
        torch.cuda.synchronize()  # makes torch's context current in this thread
        self.size = size
        self.files: list[int] = []
        self._owner = handle is None
        self._address = ctypes.c_uint64()
        if handle is None:
            exported = _IpcHandle()
            torch.cuda.empty_cache()
            call_driver("cuMemAlloc_v2", ctypes.byref(self._address), ctypes.c_size_t(size))
            call_driver("cuIpcGetMemHandle", ctypes.byref(exported), self._address)
            handle = bytes(exported).hex()
            self.bytes_at(0, size).zero_()  # these pages may have held expected values
        else:
            imported = _IpcHandle.from_buffer_copy(bytes.fromhex(handle))
            call_driver(
                "cuIpcOpenMemHandle_v2", ctypes.byref(self._address), imported, _LAZY_PEER_ACCESS
            )
        self.handle = handle

    def bytes_at(self, offset: int, count: int) -> torch.Tensor:
        address = self._address.value + offset
        interface = {"shape": (count,), "typestr": "|u1", "data": (address, False), "version": 2}
        return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")

    def close(self) -> None:
        torch.cuda.synchronize()
        call_driver("cuMemFree_v2" if self._owner else "cuIpcCloseMemHandle", self._address)
