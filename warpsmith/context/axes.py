"""How an axis gets its size. Exported files embed this, so it imports only the stdlib."""

import re
from collections.abc import Mapping, Sequence
from functools import cache

Axis = str | int
"""A size, a name, or a multiple or a part of a name: "2*inner", "inputs/128"."""
Sizes = Mapping[str, int]

_SCALED = re.compile(r"(?:([1-9]\d*)\*)?(.*?)(?:/([1-9]\d*))?", re.DOTALL)


@cache
def scaling(axis: str) -> tuple[str, int, int]:
    """The name in it, and what that is multiplied and divided by."""
    match = _SCALED.fullmatch(axis)
    assert match is not None
    return match[2], int(match[1] or 1), int(match[3] or 1)


def size_of(axis: Axis, sizes: Sizes) -> int:
    if isinstance(axis, int):
        return axis
    name, times, parts = scaling(axis)
    size, rest = divmod(sizes[name] * times, parts)
    if rest:
        raise ValueError(f"{axis} is no whole number at {name}={sizes[name]}")
    return size


def is_whole(declared: Sequence[Sequence[Axis]], sizes: Sizes) -> bool:
    scaled = (scaling(axis) for axes in declared for axis in axes if isinstance(axis, str))
    return not any(sizes[name] * times % parts for name, times, parts in scaled)


def sizes_in(declared: Sequence[Sequence[Axis]], shapes: Sequence[Sequence[int]]) -> Sizes | None:
    """The size of each named axis, if the shapes are as declared."""
    if list(map(len, declared)) != list(map(len, shapes)):
        return None
    pairs = [
        pair
        for axes, shape in zip(declared, shapes, strict=True)
        for pair in zip(axes, shape, strict=True)
    ]
    sizes = {a: size for a, size in pairs if isinstance(a, str) and scaling(a)[0] == a}
    fits = is_whole(declared, sizes) and all(size_of(a, sizes) == size for a, size in pairs)
    return sizes if fits else None
