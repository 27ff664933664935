"""Writes a pattern as a context file."""

import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from warpsmith.context.axes import Sizes
from warpsmith.context.constraints import Constraints
from warpsmith.context.context import Workload
from warpsmith.context.layout import LEAST_AXES, Layout, has_layout
from warpsmith.context.module import load_module
from warpsmith.context.tensor import Normal
from warpsmith.template import render
from warpsmith.tracing.pattern import Pattern
from warpsmith.tracing.program import Program
from warpsmith.tracing.recorder import Seen
from warpsmith.tracing.values import Domain, domains_of

_TAKEN = re.compile(r"t\d+|_|torch|F|float|reference|context")
_BY_STRICTNESS: tuple[Layout, ...] = (
    "contiguous",
    "transposed",
    "channels_last",
    "broadcast",
    "sliced",
    "split_heads",
)


@dataclass(frozen=True)
class Draft:
    pattern: Pattern
    order: tuple[int, ...]
    """The program's inputs, as the reference lists them."""

    @cached_property
    def body(self) -> str:
        first = self.pattern.examples[0]
        places: dict[str, str] = {}
        for name, axes in zip(first.names, self.pattern.axes, strict=True):
            for n, axis in enumerate(axes):
                places.setdefault(str(axis), f"{name}.shape[{n}]")
        return first.program.filled(first.names, [f.text(places) for f in self.pattern.formulas])

    @cached_property
    def reference(self) -> Callable[..., Any]:
        """It takes the program's inputs in their own order."""
        names = self.pattern.examples[0].names
        source = render("tracing/reference.py.jinja", parameters=names, body=self.body)
        function: Callable[..., Any] = load_module(source, "traced.py").reference
        return function

    def workloads(self) -> list[Workload]:
        counts: dict[tuple[tuple[str, int], ...], float] = {}
        for each in self.pattern.examples:
            sizes = tuple(self.sizes_of(each.program).items())
            counts[sizes] = counts.get(sizes, 0) + each.count
        return [Workload(dict(sizes), count) for sizes, count in counts.items()]

    def sizes_of(self, program: Program) -> Sizes:
        sizes = self.pattern.sizes_of(program)
        assert sizes is not None
        return sizes

    def text(
        self, name: str, about: str, workloads: Sequence[Workload], constraints: Constraints
    ) -> str:
        first, domains = self.pattern.examples[0], domains_of(self.pattern, self.reference)
        mutates = tuple(first.names[n] for n in self.order if n in first.program.mutated)
        chosen = vars(constraints) | {"mutates": mutates}
        ordered = [(n, domains[n]) for n in self.order if domains[n].order != "any"]
        inputs = {first.names[n]: self._declaration(n, domains[n]) for n in self.order}
        chosen = {k: v for k, v in chosen.items() if v != getattr(Constraints, k)}
        used = {type(each.values).__name__ for each in domains if each.values != Normal()}
        used |= {*["Constraints"] * bool(chosen), *["Harness"] * bool(ordered)}
        return render(
            "tracing/context.py.jinja",
            imports=sorted({"Context", "Tensor", "Workload", *used}),
            about=about.replace("\\", "/").replace('"', "'"),
            name=name,
            parameters=[first.names[n] for n in self.order],
            body=self.body,
            inputs=inputs,
            ordered=[(first.names[n], self.pattern.axes[n], domain) for n, domain in ordered],
            workloads=workloads,
            constraints=chosen,
        )

    def _declaration(self, position: int, domain: Domain) -> str:
        examples = self.pattern.examples
        seen = [each.program.inputs[position] for each in examples]
        parts = [*map(repr, self.pattern.axes[position]), f"dtype={seen[0].dtype}"]
        if domain.values != Normal():
            bounds = ", ".join(map(repr, vars(domain.values).values()))
            parts.append(f"values={type(domain.values).__name__}({bounds})")
        if domain.special:
            parts.append(f"special={domain.special}".replace("inf", "torch.inf"))
        if examples[0].constant[position]:
            parts.append("constant=True")
        if (layouts := _layouts(seen)) != ("contiguous",):
            parts.append(f"layouts={layouts}")
        return f"Tensor({', '.join(parts)})"


def layout_of(x: Seen) -> Layout | None:
    possible = (each for each in _BY_STRICTNESS if len(x.shape) >= LEAST_AXES[each])
    return next((each for each in possible if has_layout(each, x.shape, x.strides)), None)


def _layouts(seen: Sequence[Seen]) -> tuple[Layout, ...]:
    """The most common is timed. With an axis of size 1, a strided tensor may pass as contiguous."""
    found = [layout for layout, _ in Counter(filter(None, map(layout_of, seen))).most_common()]
    timed = [layout for layout in found if layout != "broadcast"]
    fitting = (a for a in timed if all(has_layout(a, x.shape, x.strides) for x in seen))
    if only := next(fitting, None):
        return (only,)
    return tuple(dict.fromkeys([timed[0] if timed else "contiguous", *found]))


def identifiers(wanted: Iterable[str]) -> tuple[str, ...]:
    """Distinct parameter names that hide nothing which a reference uses."""
    names: list[str] = []
    for each in wanted:
        stem = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", each)).strip("_") or "x"
        if not stem.isidentifier() or keyword.iskeyword(stem) or _TAKEN.fullmatch(stem):
            stem = f"x_{stem}" if f"x_{stem}".isidentifier() else "x"
        numbered = (f"{stem}_{n}" for n in range(2, len(names) + 3))
        names.append(next(name for name in (stem, *numbered) if name not in names))
    return tuple(names)
