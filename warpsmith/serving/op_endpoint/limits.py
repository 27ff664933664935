"""Stops a call of PyTorch before it allocates too much: a small request can ask for a lot."""

import time
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from warpsmith.serving.access import Refusal
from warpsmith.value import Value

MEBIBYTE = 1 << 20
META = torch.device("meta")

aten = torch.ops.aten


class Limits(Value, frozen=True):
    request_bytes: int = 256 * MEBIBYTE
    memory_bytes: int = 4096 * MEBIBYTE
    """Of the tensors that PyTorch makes for one request, and that are alive at once."""
    seconds: float = 60
    requests: int = 32
    """That are being read, waiting or running. Each holds its body in memory."""


class Limited(TorchDispatchMode):
    """Tries each op without data first. It sees only the thread that enters it."""

    def __init__(self, limits: Limits) -> None:
        super().__init__()
        self._limits, self._deadline = limits, time.monotonic() + limits.seconds
        self._alive: WeakSet[torch.UntypedStorage] = WeakSet()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, limits = kwargs or {}, self._limits
        if time.monotonic() > self._deadline:
            raise Refusal(
                f"PyTorch needs over {limits.seconds:g} s for these inputs. "
                "Send smaller ones, or raise the server's --max-seconds.",
                status=413,
            )
        if func.is_view:
            return func(*args, **kwargs)
        need = sum(each.nbytes() for each in self._alive) + _bytes_made(func, args, kwargs)
        if need > limits.memory_bytes:
            raise Refusal(
                f"PyTorch needs {-(-need // MEBIBYTE):,} MiB or more for these inputs, and the "
                f"limit is {limits.memory_bytes // MEBIBYTE:,}. "
                "Send smaller ones, or raise the server's --max-memory.",
                status=413,
            )
        result = func(*args, **kwargs)
        self._alive |= _storages(result) - _storages((args, kwargs))
        return result


def _bytes_made(func: Any, args: Any, kwargs: dict[str, Any]) -> int:
    # Of the ops whose size depends on values, only these two can outgrow their inputs by far.
    if func is aten.repeat_interleave.Tensor:
        return int(args[0].double().abs().sum() * args[0].itemsize)
    if func is aten.bincount.default and args[0].numel():
        return max([int(args[0].max()) + 1, *args[2:3]]) * torch.int64.itemsize
    if func.namespace == "aten":  # another might do its work even without data
        with suppress(Exception):  # it needs values, or it will fail as well with them
            hollow, options = tree_map_only(torch.Tensor, _hollow, (args, kwargs))
            if any(each.name == "device" and each.kwarg_only for each in func._schema.arguments):
                options["device"] = META
            made = _storages(func(*hollow, **options)) - _storages((hollow, options))
            return sum(each.nbytes() for each in made)
    return 0


def _hollow(x: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=META)


def _storages(values: Any) -> set[torch.UntypedStorage]:
    tensors = (x for x in tree_leaves(values) if isinstance(x, torch.Tensor))
    return {x.untyped_storage() for x in tensors if x.layout is torch.strided}
