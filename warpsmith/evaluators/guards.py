"""Shows a kernel's stray writes, and its use of memory that nothing wrote."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from warpsmith.evaluators.evaluation import Failure, Verdict
from warpsmith.evaluators.placing import POISON

ZONE_BYTES = 1 << 16  # a whole tile, so that an unmasked store lands here and harms nothing else

_aten = torch.ops.aten
_UNWRITTEN = {
    _aten.empty,
    _aten.empty_like,
    _aten.empty_strided,
    _aten.new_empty,
    _aten.new_empty_strided,
}
_FILLED = {
    _aten.zeros,
    _aten.zeros_like,
    _aten.new_zeros,
    _aten.full,
    _aten.full_like,
    _aten.new_full,
    _aten.clone,
}


class Guards(TorchDispatchMode):
    """While this is active, each new tensor lies between two zones, and empty ones hold poison."""

    def __init__(self) -> None:
        super().__init__()
        self._guarded: list[tuple[str, torch.Tensor]] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        kind = getattr(func, "overloadpacket", None)
        if kind not in _UNWRITTEN | _FILLED or result.is_meta or not result.numel():
            return result
        return self.guard(result, f"a new tensor of shape {list(result.shape)}", kind in _FILLED)

    def guard(self, like: torch.Tensor, name: str, copy: bool) -> torch.Tensor:
        size = like.untyped_storage().nbytes()
        memory = torch.full((size + 2 * ZONE_BYTES,), POISON, dtype=torch.uint8, device=like.device)
        self._guarded.append((name, memory))
        inside = memory.untyped_storage()[ZONE_BYTES : ZONE_BYTES + size]
        if copy:
            inside.copy_(like.untyped_storage())
        return like.new_empty(0).set_(inside, like.storage_offset(), like.shape, like.stride())

    def check(self) -> None:
        for name, memory in self._guarded:
            zones = {"before the start": memory[:ZONE_BYTES], "past the end": memory[-ZONE_BYTES:]}
            for where, zone in zones.items():
                if count := int((zone != POISON).sum()):
                    raise Failure(Verdict.INCORRECT, f"it wrote {count} bytes {where} of {name}")


def check_gaps(x: torch.Tensor, name: str) -> None:
    """The rest of a sliced tensor belongs to someone else. This spoils the slice's own values."""
    memory = x.new_empty(0, dtype=torch.uint8).set_(x.untyped_storage())
    if memory.numel() <= x.nbytes:
        return
    width = x.itemsize
    strides = [width * stride for stride in x.stride()]
    memory.as_strided((*x.shape, width), (*strides, 1), width * x.storage_offset()).fill_(POISON)
    if count := int((memory != POISON).sum()):
        raise Failure(Verdict.INCORRECT, f"it wrote {count} bytes between the rows of {name}")
