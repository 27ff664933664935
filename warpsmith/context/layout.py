"""How a tensor may lie in memory. Exported files embed this, so it imports only the stdlib."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

Layout = Literal["contiguous", "sliced", "split_heads", "transposed", "channels_last", "broadcast"]

LEAST_AXES: dict[Layout, int] = {
    "contiguous": 0,
    "sliced": 1,
    "split_heads": 4,
    "transposed": 2,
    "channels_last": 3,
    "broadcast": 1,
}
SLICES = ("sliced", "split_heads")  # the layouts that have gaps, and may start anywhere
OFFSET_LIMIT = 1 << 31  # nothing is verified where 32-bit offsets first go wrong
RAGGED_GAP = 3  # elements; odd, so that no row keeps the alignment of the one before


def placement(layout: Layout, shape: Sequence[int], ragged: bool) -> tuple[list[int], int]:
    """The strides and the offset of an example.

    A slice is half of a merged tensor, or if it is `ragged`, has a gap on every axis.
    """
    if layout == "split_heads":
        strides, offset = placement("sliced", _tokens_first(shape), ragged)
        if not ragged:  # the gap follows each token, and not each sequence
            strides[1] *= 2
        return _tokens_first(strides), offset
    order = list(range(len(shape)))  # from the outermost axis in memory to the innermost
    if layout == "transposed":
        order[-2:] = order[-1], order[-2]
    if layout == "channels_last":
        order.append(order.pop(1))
    gap = RAGGED_GAP if layout == "sliced" and ragged else 0
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis] + gap
    if layout == "sliced" and not ragged and len(shape) > 1:
        strides[0] *= 2
    if layout == "broadcast":
        strides[0] = 0
    return strides, gap


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements lie from the first to the last, with the gaps."""
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def has_layout(layout: Layout, shape: Sequence[int], strides: Sequence[int]) -> bool:
    """An axis of size 1 may have any stride, as it may for torch's `is_contiguous`."""
    if layout == "split_heads":
        return has_layout("sliced", _tokens_first(shape), _tokens_first(strides))
    if layout != "sliced":
        pairs = zip(strides, placement(layout, shape, ragged=False)[0], shape, strict=True)
        return all(stride == wanted for stride, wanted, size in pairs if size > 1)
    if span(shape, strides) >= OFFSET_LIMIT or (shape[-1] > 1 and strides[-1] != 1):
        return False
    axes = [(stride, size) for stride, size in zip(strides, shape, strict=True) if size > 1]
    nested = pairwise([*axes, (1, 1)])
    return all(outer >= stride * size for (outer, _), (stride, size) in nested)


def _tokens_first(numbers: Sequence[int]) -> list[int]:
    batch, heads, tokens, *rest = numbers
    return [batch, tokens, heads, *rest]


def conformed(result: Any, contiguous: Sequence[bool]) -> Any:
    """Makes those outputs contiguous that the reference's are, since a caller may rely on that."""

    def conform(output: Any, must: bool) -> Any:
        return output.contiguous() if must and hasattr(output, "contiguous") else output

    if type(result) in (tuple, list) and len(result) == len(contiguous):
        return type(result)(map(conform, result, contiguous))
    return conform(result, any(contiguous))
