"""The sizes, other than its workloads, at which a candidate is tried."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from warpsmith.context.axes import Axis, Sizes, scaling
from warpsmith.context.context import Context
from warpsmith.context.layout import OFFSET_LIMIT
from warpsmith.context.tensor import Tensor

PROBE_ELEMENTS = 1 << 20  # large enough for several blocks of any kernel, and quick on a CPU
FEWEST_ELEMENTS = 1 << 12
LONGEST_STEP = 512
_SMALL_PRIMES = (7, 61, 13, 5, 3, 11)

Ranges = dict[str, tuple[int, int]]


def elements(context: Context, sizes: Sizes, tensors: Iterable[Tensor] | None = None) -> int:
    """Of the largest input. Sizes that an axis does not divide are rounded up."""

    def size(axis: Axis) -> int:
        name, times, parts = scaling(axis) if isinstance(axis, str) else ("", axis, 1)
        return math.ceil(sizes.get(name, 1) * times / parts)

    given = context.inputs.values() if tensors is None else tensors
    return max((math.prod(map(size, tensor.axes)) for tensor in given), default=0)


def small_sizes(context: Context, like: Sizes) -> Sizes:
    """A different small prime for each free axis, so that swapped axes show."""
    return {**like, **dict(zip(context.free, itertools.cycle(_SMALL_PRIMES)))}


def shrunk(context: Context, sizes: Sizes, keep: str | None = None, growth: int = 1) -> Sizes:
    """Cuts the free axes down, the first ones first, until their inputs are quick to check."""
    sizes, limit = dict(sizes), max(PROBE_ELEMENTS // growth, FEWEST_ELEMENTS)
    tensors = [tensor for tensor in context.inputs.values() if _free_axes(context, tensor)]
    for axis in sorted(context.free, key=lambda axis: axis == keep):
        while elements(context, sizes, tensors) > limit and sizes[axis] > 3:
            sizes[axis] = sizes[axis] // 2 | 1
    return sizes


def awkward_sizes(context: Context, largest: Sizes) -> list[Sizes]:
    """For each free axis, 1 and a prime just past the workloads: no block size divides either."""
    small = small_sizes(context, largest)
    found = [small]
    for axis in context.free:
        found.append({**small, axis: 1})
        found.append(shrunk(context, {**small, axis: _next_prime(largest[axis])}, keep=axis))
    return [sizes for index, sizes in enumerate(found) if sizes not in found[:index]]


def fitting(
    valid: Sizes, free: Sequence[str], accepts: Callable[[Sizes], bool]
) -> Callable[[Sizes], Sizes]:
    """For a reference that needs multiples, as of heads or groups: moves sizes to odd multiples.

    An axis on which no multiple works keeps its `valid` size.
    """
    steps: dict[str, int] = {}
    known = dict(valid)
    for axis, size in ((axis, valid[axis]) for axis in free):
        divisors = (step for step in range(1, min(size, LONGEST_STEP) + 1) if size % step == 0)
        works = (s for s in divisors if all(accepts({**known, axis: s * n}) for n in (7, 13)))
        if step := next(works, None):
            steps[axis], known[axis] = step, min(size, 7 * step)
    return lambda sizes: {
        axis: steps[axis] * (size // steps[axis] | 1) if axis in steps else valid[axis]
        for axis, size in sizes.items()
    }


def ranges_around(context: Context, sizes: Sizes, varying: set[str]) -> Iterator[Ranges]:
    """Ever narrower ranges for a winner. The widest reaches twice the workload's elements."""
    rank = max(1, *(_free_axes(context, tensor) for tensor in context.inputs.values()))
    grown = {axis: _tidy(size * 2 ** (1 / rank), size) for axis, size in sizes.items()}
    if elements(context, {**grown, **context.fixed_in(sizes)}) >= OFFSET_LIMIT:
        grown = dict(sizes)

    def on(axes: Collection[str], low: Callable[[str], int], high: Sizes = grown) -> Ranges:
        return {a: (max(1, low(a)), high[a]) if a in axes else (n, n) for a, n in sizes.items()}

    yield on(context.free, lambda axis: 1 if axis in varying else sizes[axis] // 4)
    yield on(context.free, lambda axis: sizes[axis] // 4)
    # A kernel that is fast only on aligned widths can still serve any number of rows.
    batch = varying.intersection(context.free) or context.free[:1]
    yield on(batch, lambda _: 1)
    yield on(batch, lambda axis: sizes[axis] // 4)
    yield on(batch, lambda axis: sizes[axis] // 2, sizes)


def checkpoints(ranges: Ranges) -> list[Sizes]:
    """The low corner, each axis alone at its low end, the high corner, an odd middle, and
    one short of the high corner, where a last tile is partial.
    """
    high = {axis: ends[1] for axis, ends in ranges.items()}
    points: list[Sizes] = [{axis: ends[0] for axis, ends in ranges.items()}]
    points += [{**high, axis: ends[0]} for axis, ends in ranges.items()]
    points += [high, {a: min(b, math.isqrt(low * b) | 1) for a, (low, b) in ranges.items()}]
    points.append({axis: max(low, top - 1) for axis, (low, top) in ranges.items()})
    return [point for index, point in enumerate(points) if point not in points[:index]]


def _free_axes(context: Context, tensor: Tensor) -> int:
    return sum(isinstance(axis, str) and scaling(axis)[0] in context.free for axis in tensor.axes)


def _tidy(size: float, like: int) -> int:
    """Rounds down to keep the workload's divisibility, up to 64."""
    step = math.gcd(like, 64)
    return max(like, int(size) // step * step)


def _next_prime(number: int) -> int:
    odd = itertools.count(number + 1 | 1, 2)
    return next(n for n in odd if all(n % d for d in range(3, math.isqrt(n) + 1, 2)))
