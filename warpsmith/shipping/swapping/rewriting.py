"""Puts releases into a graph of torch.compile, as ops, before its backend sees it.

Dynamo guards all that the graph depends on, so here a part need not be a whole module.
"""

import operator
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensorMode

from warpsmith.context.layout import has_layout
from warpsmith.shipping.swapping.part import (
    NOT_FOUND,
    NOT_IN_GRAPHS,
    Form,
    Match,
    Part,
    Trace,
    seen_of,
)
from warpsmith.tracing.graph import GraphCalls, example_of
from warpsmith.tracing.terms import Terms
from warpsmith.tracing.unifying import hint

_WRITES_UNSEEN = re.compile(r"batch_norm|instance_norm|embedding.*")
_NO_MODULE = re.compile(r"^\w+\[[^]]*\]|\.forward\.__self__|\._modules|\._orig_mod")


@dataclass(frozen=True)
class Swap:
    part: Part
    match: Match
    places: tuple[int, ...]
    """Of the calls that it replaces, in their order."""


class Rewriter:
    def __init__(self, graph: fx.Graph, mode: FakeTensorMode) -> None:
        self._graph, self._mode = graph, mode
        self._read = GraphCalls(graph)
        self._terms = Terms(self._read.calls)
        self._order: dict[fx.Node, float] = {node: n for n, node in enumerate(graph.nodes)}
        self._readers: dict[int, set[int]] = {}
        for place, call in enumerate(self._read.calls):
            for x in call.reads:
                self._readers.setdefault(id(x), set()).add(place)
        self._calls_in = Counter(m for node in self._read.nodes for m in _modules_around(node))
        self._traces: dict[str, Trace] = {}

    def swaps(self, parts: Sequence[Part]) -> Iterator[Swap]:
        """A longer reference comes first, since it fuses more. This changes nothing yet."""
        if self._read.reshapes_in_place:
            return
        taken: set[int] = set()
        lengths = {part: max(y.place for y in part.sketch.outputs) for part in parts if part.sketch}
        for part in sorted(lengths, key=lambda part: -lengths[part]):
            if part.objection == NOT_FOUND:
                part.objection = NOT_IN_GRAPHS
            for match in part.matches(self._terms.made):
                behind = self._terms.behind(match.outputs, match.inputs)
                places = sorted({term.place for term in behind if term not in match.inputs})
                swap = Swap(part, match, tuple(places))
                if places and taken.isdisjoint(places) and self._is_sound(swap):
                    taken.update(places)
                    yield swap

    def apply(self, swap: Swap) -> None:
        match, holders = swap.match, self._read.holders
        last = self._read.nodes[swap.places[-1]]
        with self._graph.inserting_before(last):
            add = partial(self._node, last)
            inputs = [holders[seen_of(x)][0] for x in match.inputs]
            first = inputs[match.flattened[0]] if match.flattened else None
            for n in match.flattened:
                inputs[n] = add(torch.flatten, inputs[n], 0, -2)
            outputs = [add(swap.part.op, *inputs)]
            if len(match.outputs) > 1:
                outputs = [add(operator.getitem, outputs[0], n) for n in range(len(match.outputs))]
            if first:
                lead = [
                    add(torch.ops.aten.sym_size.int, first, n)
                    for n in range(example_of(first).ndim - 1)
                ]
                outputs = [add(torch.unflatten, y, 0, lead) for y in outputs]
        for term, new in zip(match.outputs, outputs, strict=True):
            for old in holders[seen_of(term)]:
                for user in list(old.users):
                    if self._order[user] > self._order[last]:
                        user.replace_input_with(old, new)
            holders[seen_of(term)] = [new]
        swap.part.places[f"{self._path(swap)} (compiled)"] = None
        for node in reversed([self._read.nodes[place] for place in swap.places]):
            self._erase(node)

    def _node(self, like: fx.Node, target: Callable[..., Any], *args: Any) -> fx.Node:
        node = self._graph.call_function(target, args)
        with self._mode, torch.no_grad():
            example = target(*fx.map_arg(args, example_of))
        kept = {k: like.meta[k] for k in ("stack_trace", "nn_module_stack") if k in like.meta}
        node.meta = kept | {"example_value": example}
        self._order[node] = self._order[like]
        return node

    def _erase(self, node: fx.Node) -> None:
        """One whose size is still read stays, for the backend to drop."""
        for user in list(node.users):
            if not user.users and user.op != "output" and user not in self._read.nodes:
                self._erase(user)
        if not node.users:
            self._graph.erase_node(node)

    def _is_sound(self, swap: Swap) -> bool:
        part, match = swap.part, swap.match
        if not self._stands_alone(swap):
            return False
        where = self._path(swap)
        if any(example_of(self._read.holders[seen_of(y)][0]).requires_grad for y in match.outputs):
            part.objection = f"{where} needs gradients. For inference, use torch.no_grad()."
        elif misfit := part.misfit(match.forms, range(len(match.inputs))) or _misplaced(swap):
            part.objection = f"{where} takes the same steps, but {misfit}."
        elif not (trace := part.proof(match, partial(self._trace, part))):
            part.objection = f"{where} takes the same steps with other numbers."
        else:
            return _lies_alike(match, trace)
        return False

    def _stands_alone(self, swap: Swap) -> bool:
        """Whether one call, in the place of the last, can do all that the others were for."""
        calls, written, places = self._read.calls, self._terms.written, set(swap.places)
        first, last = swap.places[0], swap.places[-1]
        given = {seen_of(x).memory for x in swap.match.inputs}
        outputs = list(map(seen_of, swap.match.outputs))
        if len(given | {y.memory for y in outputs}) < len(given) + len(outputs):
            return False
        for place in range(first, last + 1):
            call = calls[place]
            if place not in places:
                if call.obstacle or written[place] or _WRITES_UNSEEN.fullmatch(call.name):
                    return False
                continue
            if written[place] & given:
                return False
            for y in call.makes:
                others = self._readers.get(id(y), set()) - places
                if others and y.memory not in given and (y not in outputs or min(others) < last):
                    return False
        return all(y in self._read.holders for y in outputs)

    def _trace(self, part: Part, forms: tuple[Form, ...]) -> Trace:
        key = repr((id(part), forms))  # symbolic sizes have no hash
        if key not in self._traces:
            self._traces[key] = part.traced(forms, self._mode)
        return self._traces[key]

    def _path(self, swap: Swap) -> str:
        """Of the outermost module that ends it and does nothing else, or else the innermost."""
        assert swap.part.sketch
        ends = [swap.part.sketch.unifier.chain(y)[-1].place for y in swap.match.outputs]
        stacks = [_modules_around(self._read.nodes[place]) for place in swap.places]
        last = _modules_around(self._read.nodes[max(ends)])  # not that of a cast or a dropout
        inside = Counter(source for stack in stacks for source in stack)
        whole = (source for source in last if inside[source] == self._calls_in[source])
        source = next(whole, last[-1] if last else "")
        names = re.findall(r"\w+", _NO_MODULE.sub("", source))
        return ".".join(names) or "forward()"


def _modules_around(node: fx.Node) -> list[str]:
    """As Dynamo reached them, the outermost first."""
    return [source for source, _ in (node.meta.get("nn_module_stack") or {}).values()]


def _misplaced(swap: Swap) -> str:
    for each, (shape, strides, _, _) in zip(swap.part.inputs, swap.match.forms, strict=True):
        sizes, steps = list(map(hint, shape)), list(map(hint, strides))
        if None in steps or not any(has_layout(layout, sizes, steps) for layout in each.layouts):
            return f"its {each.name} is not {' or '.join(each.layouts)}"
    return ""


def _lies_alike(match: Match, trace: Trace) -> bool:
    """Later views may rely on an output's strides."""
    for ours, theirs in zip(map(seen_of, trace.outputs), map(seen_of, match.outputs), strict=True):
        sizes, steps = list(map(hint, theirs.shape)), list(map(hint, theirs.strides))
        if match.flattened:
            if not has_layout("contiguous", sizes, steps):
                return False
        elif any(
            n != 1 and hint(a) != b for n, a, b in zip(sizes, ours.strides, steps, strict=True)
        ):
            return False
    return True
