"""The sizes, other than its workloads, at which a candidate is tried."""

import itertools
import math
from collections.abc import Callable, Iterator

from warpsmith.context.context import Context
from warpsmith.context.layout import OFFSET_LIMIT
from warpsmith.context.tensor import Sizes

PROBE_ELEMENTS = 1 << 20  # large enough for several blocks of any kernel, and quick on a CPU
FEWEST_ELEMENTS = 1 << 12
LONGEST_STEP = 512
_SMALL_PRIMES = (7, 61, 13, 5, 3, 11)

Ranges = dict[str, tuple[int, int]]


def elements(context: Context, sizes: Sizes) -> int:
    return max(math.prod(tensor.shape(sizes)) for tensor in context.inputs.values())


def small_sizes(context: Context) -> Sizes:
    """A different small prime for each axis, so that swapped axes show."""
    return dict(zip(context.axes, itertools.cycle(_SMALL_PRIMES)))


def shrunk(context: Context, sizes: Sizes, keep: str | None = None, growth: int = 1) -> Sizes:
    """Cuts the axes down, the first ones first, until the inputs are quick to check."""
    sizes, limit = dict(sizes), max(PROBE_ELEMENTS // growth, FEWEST_ELEMENTS)
    for axis in sorted(context.axes, key=lambda axis: axis == keep):
        while elements(context, sizes) > limit and sizes[axis] > 3:
            sizes[axis] = sizes[axis] // 2 | 1
    return sizes


def awkward_sizes(context: Context, largest: Sizes) -> list[Sizes]:
    """For each axis, 1 and a prime just past the workloads: no block size divides either."""
    small = small_sizes(context)
    found = [small]
    for axis in context.axes:
        found.append({**small, axis: 1})
        found.append(shrunk(context, {**small, axis: _next_prime(largest[axis])}, keep=axis))
    return [sizes for index, sizes in enumerate(found) if sizes not in found[:index]]


def fitting(valid: Sizes, accepts: Callable[[Sizes], bool]) -> Callable[[Sizes], Sizes]:
    """For a reference that needs multiples, as of heads or groups: moves sizes to odd multiples.

    An axis on which no multiple works keeps its `valid` size.
    """
    steps: dict[str, int] = {}
    known = dict(valid)
    for axis, size in valid.items():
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
    rank = max(sum(isinstance(a, str) for a in tensor.axes) for tensor in context.inputs.values())
    grown = {axis: _tidy(size * 2 ** (1 / rank), size) for axis, size in sizes.items()}
    if elements(context, grown) >= OFFSET_LIMIT:
        grown = dict(sizes)
    yield {a: (1 if a in varying else max(1, n // 4), grown[a]) for a, n in sizes.items()}
    yield {a: (max(1, n // 4), grown[a]) for a, n in sizes.items()}
    # A kernel that is fast only on aligned widths can still serve any number of rows.
    batch = varying or set(context.axes[:1])
    for share in (0, 1 / 4):
        yield {
            a: (max(1, int(n * share)), grown[a]) if a in batch else (n, n)
            for a, n in sizes.items()
        }
    yield {a: (max(1, n // 2), n) if a in batch else (n, n) for a, n in sizes.items()}


def checkpoints(ranges: Ranges) -> list[Sizes]:
    """The low corner, each axis alone at its low end, the high corner, and an odd middle."""
    high = {axis: ends[1] for axis, ends in ranges.items()}
    points: list[Sizes] = [{axis: ends[0] for axis, ends in ranges.items()}]
    points += [{**high, axis: ends[0]} for axis, ends in ranges.items()]
    points += [high, {a: min(b, math.isqrt(low * b) | 1) for a, (low, b) in ranges.items()}]
    return [point for index, point in enumerate(points) if point not in points[:index]]


def _tidy(size: float, like: int) -> int:
    """Rounds down to keep the workload's divisibility, up to 64."""
    step = math.gcd(like, 64)
    return max(like, int(size) // step * step)


def _next_prime(number: int) -> int:
    odd = itertools.count(number + 1 | 1, 2)
    return next(n for n in odd if all(n % d for d in range(3, math.isqrt(n) + 1, 2)))
