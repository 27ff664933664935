"""Lets code write to tensors, and then puts back what was there."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from warpsmith.tracing.program import Untraceable


class Undo(TorchDispatchMode):
    """It copies a watched tensor only when that is about to change."""

    def __init__(self, watched: list[torch.Tensor]) -> None:
        super().__init__()
        self._watched = [x for x in watched if x.layout is torch.strided]
        self._before: dict[int, tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = {}

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        schema, kwargs = func._schema.arguments, kwargs or {}
        given = dict(zip((each.name for each in schema), args, strict=False)) | kwargs
        writes = [each.name for each in schema if each.alias_info and each.alias_info.is_write]
        writes += ["running_mean", "running_var"] * bool(given.get("training"))  # not declared
        for written in filter(torch.is_tensor, tree_leaves([given.get(name) for name in writes])):
            if written.is_inference():
                raise Untraceable("changes a tensor that was made under torch.inference_mode()")
            for x in self._watched:
                if id(x) not in self._before and _shares_memory(x, written):
                    self._before[id(x)] = x, x.detach(), x.detach().clone()
        return func(*args, **kwargs)

    def restore(self) -> None:
        for x, view, values in reversed(self._before.values()):
            x.data = view  # its shape may have changed too
            x.data.copy_(values)


def _shares_memory(x: torch.Tensor, other: torch.Tensor) -> bool:
    return other.layout is torch.strided and x.untyped_storage() is other.untyped_storage()
