"""Runs a reference in fp64."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map


def _promote(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        return value.double()
    if isinstance(value, torch.dtype) and value.is_floating_point:
        return torch.float64
    return value


class InFp64(TorchDispatchMode):
    """Promotes the casts inside too, or a reference that calls .float() would show no error."""

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.ops.aten.view.dtype:  # this reinterprets bits, and is no cast
            return func(*args, **(kwargs or {}))
        result = func(*tree_map(_promote, args), **tree_map(_promote, kwargs or {}))
        # A new tensor such as zeros(n) names no dtype, and may be written to in place later.
        return tree_map(_promote, result)
