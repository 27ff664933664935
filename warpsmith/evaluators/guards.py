"""Shows a kernel's stray writes, and its use of memory that nothing wrote."""

import weakref
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from warpsmith.evaluators.evaluation import Failure, Verdict
from warpsmith.evaluators.placing import POISON

ZONE_BYTES = 1 << 16  # a whole tile, so that an unmasked store lands here and harms nothing else
UNSWEPT_BYTES = 32 << 20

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


class _Guarded(NamedTuple):
    name: str
    memory: torch.Tensor
    inside: weakref.ref[torch.UntypedStorage]


class Guards(TorchDispatchMode):
    """While this is active, each new tensor lies between two zones, and empty ones hold poison."""

    def __init__(self) -> None:
        super().__init__()
        self._guarded: list[_Guarded] = []
        self._dropped_sizes: list[int] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        kind = getattr(func, "overloadpacket", None)
        if kind not in _UNWRITTEN | _FILLED or result.is_meta or not result.numel():
            return result
        return self.guard(result, f"a new tensor of shape {list(result.shape)}", kind in _FILLED)

    def guard(self, like: torch.Tensor, name: str, copy: bool) -> torch.Tensor:
        if sum(self._dropped_sizes) > UNSWEPT_BYTES:
            self.sweep()
        size = like.untyped_storage().nbytes()
        memory = torch.full((size + 2 * ZONE_BYTES,), POISON, dtype=torch.uint8, device=like.device)
        inside = memory.untyped_storage()[ZONE_BYTES : ZONE_BYTES + size]
        self._guarded.append(_Guarded(name, memory, weakref.ref(inside)))
        weakref.finalize(inside, self._dropped_sizes.append, memory.nbytes)
        if copy:
            inside.copy_(like.untyped_storage())
        return like.new_empty(0).set_(inside, like.storage_offset(), like.shape, like.stride())

    def sweep(self) -> None:
        """Checks and frees the tensors that the candidate has dropped."""
        self._dropped_sizes.clear()
        guarded, self._guarded = self._guarded, []
        for each in guarded:
            if each.inside() is None:
                _check_zones(each)
            else:
                self._guarded.append(each)

    def check(self) -> None:
        for each in self._guarded:
            _check_zones(each)


def _check_zones(guarded: _Guarded) -> None:
    name, memory, _ = guarded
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
