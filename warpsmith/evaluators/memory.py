"""The judge shares a device's memory with what it judges, and must not be the one to run out."""

import re
from collections.abc import Iterable
from functools import cache

import psutil
import torch

# An ordinary case is held some 25 times over: in fp64, and in the buffers of three processes.
LARGE_SHARE = 1 / 32
SPARE_SHARE = 1 / 4  # what the judge may fill with cases that it could also draw again
CHUNK_ELEMENTS = 1 << 24
_SHORTAGE = re.compile(r"can't allocate memory|(error|\]): out of memory|_ALLOC(ATION)?_FAILED")


def is_out_of_memory(error: BaseException) -> bool:
    """Only torch's CUDA allocator has a type for it. Its CPU one, CUDA and cuBLAS have words."""
    typed = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return typed or (isinstance(error, RuntimeError) and bool(_SHORTAGE.search(str(error))))


def are_large(tensors: Iterable[torch.Tensor]) -> bool:
    return _share(tensors) > LARGE_SHARE


def fit_in_spare_memory(tensors: Iterable[torch.Tensor]) -> bool:
    return _share({x.data_ptr(): x for x in tensors}.values()) <= SPARE_SHARE


def chunks(x: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """A contiguous tensor in flat pieces, small enough that their temporaries do not matter."""
    return tuple(x.view(-1).split(CHUNK_ELEMENTS))


def same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    pairs = zip(chunks(a.contiguous()), chunks(b.contiguous()), strict=True)
    return all(torch.equal(x.view(torch.uint8), y.view(torch.uint8)) for x, y in pairs)


def wait_for(device_type: str) -> None:
    """Until every stream has written what it was asked to."""
    if device_type == "cuda":
        torch.cuda.synchronize()


def _share(tensors: Iterable[torch.Tensor]) -> float:
    return sum(x.nbytes / _capacity(x.device) for x in tensors)


@cache
def _capacity(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return psutil.virtual_memory().total
