"""An index from argmax, topk or sort is as right as any other that points at an equal value."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from warpsmith.context.context import Context
from warpsmith.evaluators.answer import answer_in_place
from warpsmith.evaluators.outputs import shares_memory

_aten = torch.ops.aten
_SELECTING = {
    _aten.argmax.default,
    _aten.argmin.default,
    _aten.max.dim,
    _aten.min.dim,
    _aten.topk.default,
    _aten.sort.default,
    _aten.sort.stable,
    _aten.kthvalue.default,
    _aten.median.dim,
}
_POOLED_AXES = {_aten.max_pool2d_with_indices.default: 2, _aten.max_pool3d_with_indices.default: 3}


@dataclass(frozen=True)
class Selection:
    values: torch.Tensor
    axis: int
    chosen: torch.Tensor
    """The reference's indices, with as many axes as `values`."""
    is_exact: bool
    """Whether the values are inputs. Computed ones can change places through rounding."""
    may_repeat: bool = False

    def shown_in(self, output: torch.Tensor) -> "Selection | None":
        """As much of it as the output holds: all of its indices, or the first or last few."""
        length = self.chosen.shape[self.axis]
        count = output.numel() * length // max(1, self.chosen.numel())
        for start in (0, length - count) if 0 < count <= length else ():
            part = self.chosen.narrow(self.axis, start, count)
            if torch.equal(part.flatten(), output.flatten().long()):
                return replace(self, chosen=part)
        return None

    def untied(self, output: torch.Tensor, summing: float) -> torch.Tensor:
        """The output, with the reference's index wherever it picked an equal value."""
        given = output.reshape(self.chosen.shape).long()
        valid = given.clamp(0, self.values.shape[self.axis] - 1)
        theirs, ours = (self.values.gather(self.axis, each) for each in (valid, self.chosen))
        ties = (theirs == ours) | (theirs.isnan() & ours.isnan())
        if not self.is_exact and self.values.is_floating_point():
            finite = self.values.float().nan_to_num(0, 0, 0)
            unit = ours.abs() + finite.square_().mean(self.axis, keepdim=True).sqrt()
            slack = 2 * (torch.finfo(self.values.dtype).eps + summing) * unit
            ties |= ((theirs.double() - ours.double()).abs() <= slack) & slack.isfinite()
        repeats = (given.sort(self.axis).values.diff(dim=self.axis) == 0).any(self.axis, True)
        ties &= (given == valid) & (~repeats | self.may_repeat)
        return torch.where(ties, self.chosen, given).to(output.dtype).view(output.shape)


class _Selections(TorchDispatchMode):
    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.seen: list[Selection] = []
        self._inputs = inputs

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in _POOLED_AXES:
            planes, chosen = (x.flatten(-_POOLED_AXES[func]).clone() for x in (args[0], result[1]))
            is_exact = shares_memory(args[:1], self._inputs)
            self.seen.append(Selection(planes, -1, chosen, is_exact, may_repeat=True))
        if func not in _SELECTING:
            return result
        named = {each.name: each.default_value for each in func._schema.arguments}
        named |= dict(zip(named, args, strict=False)) | (kwargs or {})
        values, axis = named["self"], named["dim"]
        if named.get("stable") or not values.ndim:  # a stable sort promises one order
            return result
        is_exact = shares_memory([values], self._inputs)
        if axis is None:
            values, axis = values.flatten(), 0
        shape = list(values.shape)
        shape[axis] = -1
        indices = result if isinstance(result, torch.Tensor) else result[1]
        self.seen.append(Selection(values.clone(), axis, indices.reshape(shape).clone(), is_exact))
        return result


def selections_behind(
    context: Context, inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]
) -> list[Selection | None]:
    """For each of the reference's outputs, the selection whose indices it is."""
    copies = [x.clone() for x in inputs]
    mode = _Selections(copies)
    answer_in_place(context, copies, mode)

    def behind(y: torch.Tensor) -> Selection | None:
        shown = filter(None, (selection.shown_in(y) for selection in mode.seen))
        return None if y.is_floating_point() else next(shown, None)

    return [behind(y) for y in outputs]
