"""Runs a reference whose large tensors have no data, while its small ones steer its branches."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_INDEXING = (torch.ops.aten.index.Tensor, torch.ops.aten.index_put_.default)


class Hollow(TorchDispatchMode):
    """What follows from a tensor on the meta device is on it too."""

    def __init__(self, most_operations: float) -> None:
        super().__init__()
        self._left = most_operations

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        self._left -= 1
        if self._left < 0:
            raise TimeoutError("it takes too many operations")
        kwargs = kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        if not any(x.is_meta for x in tensors):
            return func(*args, **kwargs)
        if func in _INDEXING and args[0].is_meta:  # a mask's values decide the shape
            return func(*args, **kwargs)
        hollow, named = tree_map_only(torch.Tensor, lambda x: x.to("meta"), (args, kwargs))
        result = func(*hollow, **{**named, "device": "meta"} if "device" in named else named)
        return args[0] if result is hollow[0] else result  # in place
