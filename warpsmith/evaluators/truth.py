"""Runs a reference in fp64, and where memory is short, on a few rows at a time."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from warpsmith.context.context import Context
from warpsmith.evaluators.answer import Unusable, answer_in_place
from warpsmith.evaluators.memory import are_large, chunks
from warpsmith.evaluators.placing import placed

PIECES = 16
TF32_STEP = 1 << 42  # in the bits of an fp64 value, whose mantissa has 52 to TF32's 10
MOST_IN_FP64 = 1 << 26  # elements of one output
SAME = 1e-9  # far above fp64's rounding, and far below what one row does to a batch's statistics

Nudge = Callable[[torch.Tensor], None]
"""Changes the fp64 copy of an input in place."""


def _promote(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        return value.double()
    if isinstance(value, torch.dtype) and value.is_floating_point:
        return torch.float64
    return value


class InFp64(TorchDispatchMode):
    """Promotes the casts inside too, or a reference that calls .float() would show no error."""

    def __init__(self, tf32_convolutions: bool = False) -> None:
        super().__init__()
        self._tf32_convolutions = tf32_convolutions

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.ops.aten.view.dtype:  # this reinterprets bits, and is no cast
            if args[0].is_floating_point() and args[1].itemsize < args[0].itemsize:
                raise TypeError("the bits of a float have no truth in fp64")
            return func(*args, **(kwargs or {}))
        args = tree_map(_promote, args)
        if self._tf32_convolutions and _multiplies_matrices(func, args):
            args = (*map(_to_tf32, args[:2]), *args[2:])
        result = func(*args, **tree_map(_promote, kwargs or {}))
        # A new tensor such as zeros(n) names no dtype, and may be written to in place later.
        return tree_map(_promote, result)


def _multiplies_matrices(func: Any, args: Sequence[Any]) -> bool:
    """A convolution, unless it is depthwise. That kind has no use for tensor cores."""
    if func is not torch.ops.aten.convolution.default:
        return False
    x, groups = args[0], args[-1]
    return bool(x.dtype == torch.float64 and (groups == 1 or groups < x.shape[1]))


def _to_tf32(x: torch.Tensor) -> torch.Tensor:
    return (x.view(torch.int64) + TF32_STEP // 2).bitwise_and_(-TF32_STEP).view(torch.float64)


def convolves_in_tf32(inputs: Sequence[torch.Tensor]) -> bool:
    """PyTorch allows it by default. Whether cuDNN then does so depends on sizes and layouts."""
    backends: Any = torch.backends  # its attributes appear only at run time
    dtypes = {x.dtype for x in inputs}
    is_allowed = inputs[0].is_cuda and backends.cudnn.conv.fp32_precision == "tf32"
    return is_allowed and torch.float32 in dtypes and torch.float64 not in dtypes


class Truth:
    def __init__(
        self, context: Context, inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]
    ) -> None:
        """`outputs` are the reference's own."""
        self._context = context
        self._inputs = inputs
        self._outputs = outputs
        self._is_large = are_large([*inputs, *outputs])
        self._batched = self._separable_inputs() if self._is_large else ()

    def outputs(self, nudges: Sequence[Nudge] = ()) -> list[torch.Tensor]:
        """Large ones are rounded to fp32, which costs a small part of the least tolerance.

        With `nudges`, convolutions also round as PyTorch's own may.
        """
        dtypes = list(map(self._kept_as, self._outputs))
        if not self._batched:
            whole = self._of_rows((), slice(None), nudges)
            _require_shapes(whole, self._outputs)
            return list(map(_rounded, whole, dtypes))
        truths = [y.new_empty(y.shape, dtype=d) for y, d in zip(self._outputs, dtypes, strict=True)]
        for rows in _pieces(len(truths[0])):
            parts = self._of_rows(self._batched, rows, nudges)
            _require_shapes(parts, [truth[rows] for truth in truths])
            for truth, part in zip(truths, parts, strict=True):
                truth[rows] = _rounded(part, truth.dtype)
        return truths

    def _kept_as(self, y: torch.Tensor) -> torch.dtype:
        if not y.is_floating_point() or y.dtype == torch.float64:
            return y.dtype
        return torch.float32 if self._is_large or y.numel() > MOST_IN_FP64 else torch.float64

    def _of_rows(
        self, batched: Sequence[int], rows: slice, nudges: Sequence[Nudge] = ()
    ) -> list[torch.Tensor]:
        parts = (x[rows] if n in batched else x for n, x in enumerate(self._inputs))
        copies = [x.to(_promote(x.dtype), copy=True) for x in parts]
        for nudge, copy in zip(nudges, copies, strict=False):
            nudge(copy)
        for n, layout in enumerate(self._context.timed_layouts.values()):
            if layout in ("transposed", "channels_last"):  # a reference's view() may rely on it
                copies[n] = placed(copies[n], layout)
        if truth := self._context.harness.truth:
            return answer_in_place(self._context, copies, nullcontext(), truth).tensors
        mode = InFp64(bool(nudges) and convolves_in_tf32(self._inputs))
        return answer_in_place(self._context, copies, mode).tensors

    def _separable_inputs(self) -> tuple[int, ...]:
        """Inputs whose first axis can be cut, because each row of the outputs stands alone."""
        firsts = {y.shape[:1] for y in self._outputs}
        if len(firsts) > 1 or (first := firsts.pop()).numel() < 4:
            return ()
        declared = enumerate(zip(self._inputs, self._context.inputs.values(), strict=True))
        fitting = tuple(
            n for n, (x, each) in declared if x.shape[:1] == first and not each.constant
        )
        choices = [fitting, fitting[:1]] if fitting else []
        return next((each for each in choices if self._rows_stand_alone(each, first[0])), ())

    def _rows_stand_alone(self, batched: Sequence[int], rows: int) -> bool:
        first, second, *_ = _pieces(rows)
        try:
            together = self._of_rows(batched, slice(second.stop))
            return all(
                _agree(whole[piece], part)
                for piece in (first, second)
                for whole, part in zip(together, self._of_rows(batched, piece), strict=True)
            )
        except (Unusable, IndexError):
            return False


def _rounded(y: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """What is finite stays so, or it would agree with a reference that overflows."""
    y = y.contiguous()
    if y.dtype == torch.float64 and dtype == torch.float32:
        largest = torch.finfo(dtype).max
        for part in chunks(y):
            part.copy_(part.clamp(-largest, largest).where(part.isfinite(), part))
    return y.to(dtype)


def _pieces(rows: int) -> list[slice]:
    """None has a single row, which a reference's squeeze() would turn into another shape."""
    count = min(PIECES, rows // 2)
    return [slice(rows * n // count, rows * (n + 1) // count) for n in range(count)]


def _agree(a: torch.Tensor, b: torch.Tensor) -> bool:
    if a.shape != b.shape or not a.is_floating_point():
        return torch.equal(a, b)
    scale = a.abs().nan_to_num_(0, 0).mean().item()
    return torch.allclose(a, b, rtol=SAME, atol=SAME * scale, equal_nan=True)


def _require_shapes(some: Sequence[torch.Tensor], others: Sequence[torch.Tensor]) -> None:
    if [y.shape for y in some] != [y.shape for y in others]:
        raise Unusable("the shape of its output depends on rounding")
