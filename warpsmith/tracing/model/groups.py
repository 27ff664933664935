"""Divides a model's calls into groups, each of which one kernel or a few could replace."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

from warpsmith.tracing.model.outline import Outline, Span
from warpsmith.tracing.recorder import Call

Kind = Literal["obstacle", "product", "convolution", "attention", "reduction", "light", "view"]

MOST_PRODUCTS = 3  # a gated MLP
_PRODUCT = re.compile(r"linear|_*r?matmul_*|_?(scaled_|grouped_)?mm|addmm|bmm|baddbmm|einsum")
_CONVOLUTION = re.compile(r"conv(olution|_transpose\dd|\dd)")
_ATTENTION = re.compile(r".*attention.*")
_REDUCTION = re.compile(
    r"(layer|rms|group|instance|linalg_vector)_norm|norm(alize)?|(log_)?softmax|logsumexp|mean|sum"
    r"|var(_mean)?|std(_mean)?|a?max|a?min|arg(max|min|sort)|topk|sort|cumsum|.*pool\dd.*"
)


@dataclass(frozen=True)
class Group:
    start: int
    end: int
    label: str
    path: str
    """Of the module that it is, or is in."""


class Grouping:
    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._kinds = [_kind(call, outline) for call in outline.calls]

    def groups(self) -> list[Group]:
        """A residual sum joins the norm after it, and failing that, the product before it."""
        found = [each for each in self._of_module(self._outline.root) if self._kinds_in(each)]
        found = [replace(each, label=self._label(each)) for each in found]
        found = self._merged(found, {"convolution"}, {"light"})
        found = self._merged(found, {"light"}, {"reduction"})
        return self._merged(found, {"product"}, {"light"})

    def _label(self, group: Group) -> str:
        return "attention" if "attention" in self._kinds_in(group) else group.label

    def _of_module(self, span: Span) -> Iterator[Group]:
        name = span.path.rpartition(".")[2]
        if self._is_fusable(whole := Group(span.start, span.end, span.kind, span.path)):
            # One norm serves under many names, but products differ by their place.
            is_named = name.isidentifier() and "reduction" not in self._kinds_in(whole)
            yield replace(whole, label=name) if is_named else whole
            return
        start = span.start
        for child in span.children:
            yield from self._loose(start, child.start, span.path)
            yield from self._of_module(child)
            start = child.end
        yield from self._loose(start, span.end, span.path)

    def _loose(self, start: int, end: int, path: str) -> Iterator[Group]:
        """The calls between two modules, parted by the function that made them."""
        for helper, run in groupby(range(start, end), lambda n: self._outline.origins[n].helper):
            first, *rest = run
            for place in (*rest, None):
                if place is None or not self._is_fusable(Group(first, place + 1, "", path)):
                    last = place or [first, *rest][-1] + 1
                    yield Group(
                        first, last, helper[0] if helper else self._named(first, last), path
                    )
                    first = last

    def _named(self, start: int, end: int) -> str:
        places = [n for n in range(start, end) if self._kinds[n] != "view"]
        main = next((n for n in places if self._kinds[n] != "light"), [*places, start][0])
        return self._outline.calls[main].name.strip("_")

    def _kinds_in(self, group: Group) -> set[Kind]:
        """That it has light calls goes without saying, if it has others."""
        kinds = set(self._kinds[group.start : group.end]) - {"view"}
        return kinds - {"light"} or kinds

    def _is_fusable(self, group: Group) -> bool:
        kinds, counts = self._kinds_in(group), Counter(self._kinds[group.start : group.end])
        if "attention" in kinds:  # written out, it is two products around a softmax
            return kinds <= {"attention", "reduction"} and counts["attention"] <= 2
        is_small = counts["product"] <= MOST_PRODUCTS and counts["convolution"] <= 1
        return len(kinds) <= 1 and is_small and not counts["obstacle"]

    def _merged(self, groups: list[Group], before: set[Kind], after: set[Kind]) -> list[Group]:
        merged = groups[:1]
        for group in groups[1:]:
            last, calls = merged[-1], self._outline.calls
            made = {y.memory for call in calls[last.start : last.end] for y in call.makes}
            read = {x.memory for call in calls[group.start : group.end] for x in call.reads}
            if self._kinds_in(last) <= before and self._kinds_in(group) <= after and made & read:
                path = group.path if "reduction" in after else last.path
                merged[-1] = Group(last.start, group.end, f"{last.label}_{group.label}", path)
            else:
                merged.append(group)
        return merged


def _kind(call: Call, outline: Outline) -> Kind:
    if call.obstacle:
        return "obstacle"
    if call.is_view:
        return "view"
    if _PRODUCT.fullmatch(call.name):
        return "product" if any(x.memory in outline.weights for x in call.reads) else "attention"
    if _CONVOLUTION.fullmatch(call.name):
        return "convolution"
    if _ATTENTION.fullmatch(call.name):
        return "attention"
    return "reduction" if _REDUCTION.fullmatch(call.name) else "light"
