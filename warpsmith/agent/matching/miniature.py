"""Small versions of a context, so that trying it takes milliseconds and no gigabytes."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from warpsmith.context.axes import Axis, Sizes, size_of
from warpsmith.context.context import Context
from warpsmith.context.harness import Harness
from warpsmith.context.tensor import Integers, Normal, Tensor

# The elements of the largest input, and how many versions up to that size are worth a try.
TIERS = ((1 << 20, 48), (1 << 22, 2))
MOST_AXES = 10  # each doubles the number of versions
SMALL = 16  # a literal size that is not worth shrinking
_PRIMES = (3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61, 67, 71, 73)


class Literal(NamedTuple):
    """A fixed size in its place. 128 tokens can shrink while a head or a weight of 128 stays."""

    size: int
    is_last: bool
    leads_a_weight: bool = False


Shrunk = Mapping[Literal, int]


class Miniature(NamedTuple):
    context: Context
    """It has one workload, and no other size of it counts."""
    shrunk: Shrunk


def settled_sizes(context: Context) -> Sizes:
    """The named axes that only ever have one size, and so are as good as literal."""
    first, *others = (each.sizes for each in (*context.workloads, *context.cpu_workloads))
    return {a: first[a] for a in context.fixed if all(each[a] == first[a] for each in others)}


def miniatures(context: Context) -> Iterator[Miniature]:
    """The most telling first. The reference may refuse any of them.

    Each axis that shrinks becomes a prime of its own, so that swapped axes show. A fixed size that
    comes last shrinks only if it must, since a scale or a slice in the reference may stem from it.
    """
    sizes, settled = context.cpu_workloads[0].sizes, settled_sizes(context)
    tensors = context.inputs.values()
    places = (each for x in tensors for each in _placed(x.axes, x.constant))
    numbers = {each for each in places if isinstance(each, Literal)}
    last = {x.axes[-1] for x in tensors if x.axes}
    as_literal = {axis: Literal(size, axis in last) for axis, size in settled.items()}
    fixed = sorted(numbers.union(as_literal.values()), reverse=True)
    named = [axis for axis in context.axes if axis not in settled]
    keys: list[str | Literal] = [*named, *(each for each in fixed if each.size > SMALL)]
    unused = (p for p in _PRIMES if all(p != each.size for each in fixed))
    # Equal sizes shrink alike, wherever they stand.
    primes = dict(zip(dict.fromkeys(map(_axis, keys[:MOST_AXES])), unused, strict=False))

    ranked = []
    for chosen in _subsets(keys[:MOST_AXES]):
        new = {key: primes[_axis(key)] for key in chosen}
        at = {axis: new.get(as_literal.get(axis, axis), size) for axis, size in sizes.items()}
        if context.has_shapes_at(at):
            shrunk = {key: size for key, size in new.items() if isinstance(key, Literal)}
            shapes = (resized(x.axes, shrunk, x.constant) for x in tensors)
            largest = max(math.prod(size_of(axis, at) for axis in axes) for axes in shapes)
            rank = len(shrunk) - len(new), sum(key.is_last for key in shrunk), largest
            ranked.append((rank, shrunk, at))
    ranked.sort(key=lambda each: each[0])
    least = 0
    for most, tries in TIERS:
        fitting = [(shrunk, at) for (*_, size), shrunk, at in ranked if least < size <= most]
        yield from (_miniature(context, shrunk, at) for shrunk, at in fitting[:tries])
        least = most


def resized(axes: Sequence[Axis], shrunk: Shrunk, is_weight: bool = False) -> list[Axis]:
    places = _placed(axes, is_weight)
    return [shrunk.get(each, each.size) if isinstance(each, Literal) else each for each in places]


def _placed(axes: Sequence[Axis], is_weight: bool) -> list[str | Literal]:
    return [
        Literal(a, n == len(axes), is_weight and n < len(axes)) if isinstance(a, int) else a
        for n, a in enumerate(axes, 1)
    ]


def _axis(key: str | Literal) -> Axis:
    return key if isinstance(key, str) else key.size


def _subsets(keys: Sequence[str | Literal]) -> Iterator[Collection[str | Literal]]:
    for count in range(len(keys) + 1):
        yield from itertools.combinations(keys, count)


def _miniature(context: Context, shrunk: Shrunk, sizes: Sizes) -> Miniature:
    inputs = {name: _tensor(tensor, shrunk) for name, tensor in context.inputs.items()}
    # A harness knows of named sizes, but would make the literal ones in full.
    has_same_axes = all(inputs[name].axes == x.axes for name, x in context.inputs.items())
    harness = Harness(make_inputs=context.harness.make_inputs if has_same_axes else None)
    small = Context(context.reference, inputs=inputs, workloads=[sizes], harness=harness)
    return Miniature(small, shrunk)


def _tensor(tensor: Tensor, shrunk: Shrunk) -> Tensor:
    values = tensor.values
    if isinstance(values, Integers):  # they may index an axis that has shrunk
        ends = (size for key, size in shrunk.items() if key.size == values.high)
        values = replace(values, high=next(ends, values.high))
    elif isinstance(values, Normal) and not tensor.constant:
        values = Normal()  # large scores would blow up fp32's rounding in a softmax
    axes = resized(tensor.axes, shrunk, tensor.constant)
    return Tensor(*axes, dtype=tensor.dtype, values=values, special=tensor.special)
