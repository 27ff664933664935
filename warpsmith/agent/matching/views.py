"""The ways to hand a target's inputs to a kernel, as far as shapes and dtypes can tell.

Each is an expression in Python, so that what is tried is the very text that the adapter gets.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from warpsmith.agent.matching.miniature import settled_sizes
from warpsmith.context.axes import scaling, sizes_in
from warpsmith.context.context import Context
from warpsmith.context.source import Input
from warpsmith.context.tensor import dtype_name

MOST_ARRANGEMENTS = 64  # many inputs of one shape have too many orders
ROUND = 1 << 10  # so that any part of a named axis that a kernel may ask for is whole
SWAP_HEADS = ".transpose(-3, -2)"
_FLOATS = {"float16", "bfloat16", "float32"}
_PRIMES = [n for n in range(1009, 2000) if all(n % d for d in range(2, 45))]


class View(NamedTuple):
    input: str
    """Empty for a tensor that the adapter makes."""
    text: str
    shape: tuple[int, ...]
    half: int | None = None
    is_repeated: bool = False
    is_reordered: bool = False

    def then(self, call: str, shape: Sequence[int]) -> "View":
        return self._replace(text=self.text + call, shape=tuple(shape))


Arrangement = tuple[View, ...]
"""One for each input of the kernel."""


def evaluated(text: str, tensors: Mapping[str, torch.Tensor]) -> Any:
    return eval(text, {"torch": torch}, tensors)


def least_sizes(target: Context) -> dict[str, int]:
    """At which each part of an axis, such as "inputs/128", is whole."""
    scaled = [scaling(a) for x in target.inputs.values() for a in x.axes if isinstance(a, str)]
    return {a: math.lcm(*(parts for b, _, parts in scaled if b == a)) for a in target.axes}


def whole_views(target: Context) -> list[View]:
    """Their shapes are equal only where they are at every size."""
    units = zip(least_sizes(target).items(), itertools.cycle(_PRIMES))
    sizes = {axis: ROUND * unit * prime for (axis, unit), prime in units}
    sizes |= settled_sizes(target)
    return [View(name, name, x.shape(sizes)) for name, x in target.inputs.items()]


def arrangements(target: Context, wanted: Sequence[Input], any_float: bool) -> list[Arrangement]:
    """The plainest first. With one input too few, the halves of one stand for two."""
    if len(wanted) - len(target.inputs) not in (0, 1):
        return []
    wholes = whole_views(target)
    choices = [wholes] if len(wanted) == len(wholes) else []
    if len(wanted) == len(wholes) + 1:
        halved = ((n, _halves(target, whole)) for n, whole in enumerate(wholes))
        choices = [[*wholes[:n], *halves, *wholes[n + 1 :]] for n, halves in halved if halves]
    found = []
    for parts in choices:
        begun: list[Arrangement] = [()]
        for n, each in enumerate(wanted):
            nearest = [parts[n], *parts[:n], *parts[n + 1 :]]
            views = [
                view
                for part in nearest
                if may_stand_for(target, part.input, each, any_float)
                for turned in _turned(target, part, each, wholes)
                for view in _regrouped(turned, each)
                if not each.mutated or view.text == view.input  # a copy would lose the change
            ]
            longer = ((*start, view) for start in begun for view in _distinct(views))
            fitting = (a for a in longer if _fits(a, wanted))
            begun = list(itertools.islice(fitting, MOST_ARRANGEMENTS))
        found += begun
    return found


def _distinct(views: Sequence[View]) -> list[View]:
    """With axes of size 1, several texts give the same tensor."""
    first: dict[View, View] = {}
    for view in views:
        first.setdefault(view._replace(text=""), view)
    return list(first.values())


def _fits(begun: Arrangement, wanted: Sequence[Input]) -> bool:
    if len({(view.input, view.half) for view in begun}) < len(begun):
        return False
    pairs = [
        (axis, size)
        for view, each in zip(begun, wanted, strict=False)
        for axis, size in zip(each.axes, view.shape, strict=True)
    ]
    # A multiple of an axis can be checked only once an input has that axis whole.
    whole = {axis for axis, _ in pairs}
    known = [(a, size) for a, size in pairs if isinstance(a, int) or scaling(a)[0] in whole]
    return sizes_in([[a for a, _ in known]], [[size for _, size in known]]) is not None


def may_stand_for(target: Context, name: str, wanted: Input, any_float: bool) -> bool:
    tensor = target.inputs[name]
    dtypes = {dtype_name(tensor.dtype), wanted.dtype}
    if not (len(dtypes) == 1 or (any_float and dtypes <= _FLOATS)):
        return False
    return (name in target.constraints.mutates) == wanted.mutated


def _halves(target: Context, whole: View) -> list[View]:
    """Merged weights are stacked, and merged activations lie side by side."""
    axis, shape = 0 if target.inputs[whole.input].constant else -1, list(whole.shape)
    if not shape or shape[axis] % 2:
        return []
    shape[axis] //= 2
    return [whole.then(f".chunk(2, {axis})[{n}]", shape)._replace(half=n) for n in (0, 1)]


def _turned(target: Context, part: View, wanted: Input, wholes: Sequence[View]) -> list[View]:
    """As it is, transposed, or repeated for each sequence. One in the order of memory is first."""
    tensor, views = target.inputs[part.input], [part]
    layout = tensor.layouts[0]
    if layout == "transposed":
        *outer, rows, columns = part.shape
        views.append(part.then(".mT", (*outer, columns, rows))._replace(is_reordered=True))
    elif len(part.shape) > 2 and not tensor.constant:
        *outer, heads, tokens, head = part.shape
        swapped = part.then(SWAP_HEADS, (*outer, tokens, heads, head))
        views.append(swapped._replace(is_reordered=1 not in (heads, tokens)))
    if layout in ("transposed", "split_heads") and layout not in wanted.layouts:
        views.reverse()
    widest = max(wholes, key=lambda whole: len(whole.shape))
    if len(part.shape) > 1 and not tensor.constant and widest.shape[0] != 1:
        rest = part.shape[1:] if part.shape[0] == 1 else part.shape
        if len(rest) < len(widest.shape) and widest.shape[0] != part.shape[0]:
            expand = f".expand({widest.input}.size(0){', -1' * len(rest)})"
            views.append(part.then(expand, (widest.shape[0], *rest))._replace(is_repeated=True))
    return views


def _regrouped(view: View, wanted: Input) -> Iterator[View]:
    """With neighbouring axes merged, the leading ones first, and axes of size 1 added."""
    rank = len(view.shape)
    if rank == len(wanted.axes):
        yield view
    places = [n for n, axis in enumerate(wanted.axes) if axis != 1][-rank:]
    if not (rank and places) or rank == len(places) == len(wanted.axes):
        return
    for cuts in reversed(list(itertools.combinations(range(1, rank), len(places) - 1))):
        groups = list(itertools.pairwise((0, *cuts, rank)))
        calls = [f".flatten({start}, {end - 1})" for start, end in groups[::-1] if end > start + 1]
        shape = [math.prod(view.shape[start:end]) for start, end in groups]
        for place in (n for n in range(len(wanted.axes)) if n not in places):
            calls.append(f".unsqueeze({place})")
            shape.insert(place, 1)
        if tuple(shape) != view.shape:
            yield view.then("".join(calls), shape)
