"""A release as a part that a model may have: where code does the same, and whether it fits."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from warpsmith.context.axes import Axis, scaling, size_of
from warpsmith.context.layout import placement
from warpsmith.context.tensor import dtype_name
from warpsmith.kernels.toolchain import device_kind
from warpsmith.shipping.dispatch import Dispatcher, Rule
from warpsmith.shipping.export import dispatcher_of, rule_of
from warpsmith.shipping.library_op import Signature, as_results, register
from warpsmith.shipping.package import op_name
from warpsmith.storage.records import Release
from warpsmith.tracing.program import Untraceable
from warpsmith.tracing.recorder import Recorder, Seen
from warpsmith.tracing.terms import Term, Terms
from warpsmith.tracing.unifying import Solution, Unifier, hint, works_by_rows

MOST_CALLS = 200  # of a reference; a longer one is a whole network, and slow to compare
MOST_SOLUTIONS = 16  # for one place; they differ only in which operand is which
REMEMBERED_TRACES = 64

NOT_FOUND = "No module or function does just this. torch.compile also looks inside forward()."
NOT_IN_GRAPHS = "Neither a module, a function nor a compiled graph does this."

Form = tuple[tuple[int, ...], tuple[int, ...], torch.dtype, torch.device]

kind_of = cache(device_kind)
_library = torch.library.Library("warpsmith", "FRAGMENT")
_numbers = itertools.count(1)


@dataclass(frozen=True)
class Trace:
    """Of the reference, at some sizes."""

    inputs: tuple[Term, ...]
    outputs: tuple[Term, ...]
    measured: frozenset[int] | None
    """The inputs whose sizes it depends on. None if it may depend on any."""

    @cached_property
    def unifier(self) -> Unifier:
        return Unifier(self.inputs, self.outputs)


@dataclass(frozen=True)
class Match:
    """Code that takes the reference's steps. Its numbers may still differ."""

    inputs: tuple[Term, ...]
    outputs: tuple[Term, ...]
    flattened: tuple[int, ...]
    """The inputs whose leading axes must become one."""

    @property
    def forms(self) -> tuple[Form, ...]:
        forms = []
        for n, x in enumerate(map(seen_of, self.inputs)):
            shape, strides = x.shape, x.strides
            if n in self.flattened:  # work by rows does not depend on strides
                shape, strides = (math.prod(shape[:-1]), shape[-1]), (shape[-1], 1)
            forms.append((shape, strides, x.dtype, x.device))
        return tuple(forms)


def seen_of(term: Term) -> Seen:
    assert term.seen
    return term.seen


class Part:
    def __init__(self, release: Release) -> None:
        self.release = release
        self.name = release.context.name
        self.inputs = release.context.inputs
        self.rules = [rule_of(release, route) for route in release.routes if route.entry]
        self.places: dict[str, None] = {}
        """Where it was swapped in."""
        self.objection = NOT_FOUND
        """Why it was last passed over."""
        self.trace_at = lru_cache(REMEMBERED_TRACES)(self.traced)

    @cached_property
    def dispatcher(self) -> Dispatcher:
        return dispatcher_of(self.release)

    @cached_property
    def may_be_captured(self) -> bool:
        return self.release.context.load().constraints.cuda_graph

    @cached_property
    def op(self) -> Any:
        """Inductor's cache knows an op by its name, so that must tell what it computes."""
        assert self.sketch
        signature = Signature(
            name=f"{op_name(self.name)}_{self.release.context.fingerprint}_{next(_numbers)}",
            parameters=tuple(f"input_{n}" for n in range(len(self.inputs))),
            mutated=(),
            returned=tuple(range(len(self.sketch.outputs))),
            may_be_captured=self.may_be_captured,
        )
        return register(_library, signature, self.dispatcher).default

    @cached_property
    def sketch(self) -> Trace | None:
        """At its first workload. None if the reference cannot be compared with other code."""
        device = torch.device(self.release.device.type)
        device = device if torch.cuda.is_available() else torch.device("cpu")
        forms = []
        for each in self.inputs:
            shape = tuple(size_of(axis, self.rules[0].workload) for axis in each.axes)
            strides, _ = placement(each.layouts[0], shape, ragged=False)
            forms.append((shape, tuple(strides), getattr(torch, each.dtype), device))
        try:
            return self.traced(tuple(forms))
        except Untraceable as obstacle:
            self.objection = f"Its reference {obstacle}. Call it through `warpsmith export`."
            return None

    def traced(self, forms: Sequence[Form], mode: FakeTensorMode | None = None) -> Trace:
        try:
            reference = self.dispatcher.reference
            with mode or FakeTensorMode(), torch.inference_mode(False), torch.no_grad():
                given = [torch.empty_strided(a, b, dtype=c, device=d) for a, b, c, d in forms]
                with warnings.catch_warnings(action="ignore"), Recorder() as recorder:
                    results = as_results(reference(*given))
                seen = list(map(recorder.seen, given))
                made = [recorder.seen(y) for y in results]
        except Exception as error:  # the context's own code
            raise Untraceable("cannot run without its inputs' values") from error
        return _trace_of(recorder, seen, made)

    def matches(self, candidates: Sequence[Term]) -> Iterator[Match]:
        """Those whose outputs are among the candidates. Of two casts, the later comes first."""
        if not (sketch := self.sketch):
            return
        unifier, by_op = sketch.unifier, dict[str, list[Term]]()
        for term in reversed(candidates):
            by_op.setdefault(unifier.chain(term)[-1].op, []).append(term)
        order = sorted(sketch.outputs, key=lambda y: -y.place)

        def completed(found: tuple[Term, ...], so_far: Solution) -> Iterator[Match]:
            if len(found) == len(order):
                outputs = tuple(found[order.index(y)] for y in sketch.outputs)
                if match := _match(sketch, tuple(so_far.bound[x] for x in sketch.inputs), outputs):
                    yield match
                return
            ours = order[len(found)]
            for theirs in by_op.get(unifier.chain(ours)[-1].op, ()):
                if theirs not in found:
                    solutions = unifier.solutions([(ours, theirs)], so_far)
                    for each in itertools.islice(solutions, MOST_SOLUTIONS):
                        yield from completed((*found, theirs), each)

        yield from completed((), Solution({}))

    def proof(self, match: Match, trace_at: Callable[[tuple[Form, ...]], Trace]) -> Trace | None:
        """The reference at the match's own sizes, if there it is the same, number for number."""
        try:
            trace = trace_at(match.forms)
        except Untraceable:
            return None
        if [y.dtype for y in trace.outputs] != [y.dtype for y in match.outputs]:
            return None
        start = Solution(dict(zip(trace.inputs, match.inputs, strict=True)))
        goals = list(zip(trace.outputs, match.outputs, strict=True))
        is_same = any(each.has_equal_numbers() for each in trace.unifier.solutions(goals, start))
        if is_same and (not match.flattened or _works_by_rows(trace, match.flattened)):
            return trace
        return None

    def misfit(self, forms: Sequence[Form], settled: Sequence[int]) -> str:
        """Why no call could reach a kernel while the `settled` inputs keep their sizes."""
        devices = {device for *_, device in forms}
        kinds = {kind_of(each) if each.type in ("cpu", "cuda") else each.type for each in devices}
        if kinds != {self.release.device.kind}:
            return f"is on {' and '.join(sorted(kinds))}, not on {self.release.device.kind}"
        for each, (_, _, dtype, _) in zip(self.inputs, forms, strict=True):
            if dtype_name(dtype) != each.dtype:
                return f"has {dtype_name(dtype)} where the release has {each.dtype}"
        pairs = [(self.inputs[n].axes, list(map(hint, forms[n][0]))) for n in settled]
        sizes = sizes_among(pairs)
        if sizes is None or not any(_covers(rule, sizes) for rule in self.rules):
            return f"has sizes outside the release's ranges: {[shape for _, shape in pairs]}"
        return ""


def sizes_among(pairs: Sequence[tuple[Sequence[Axis], Sequence[int]]]) -> dict[str, int] | None:
    """What the shapes of some inputs say of the axes. None if they are not as declared."""
    sizes: dict[str, int] = {}
    for axes, shape in pairs:
        if len(axes) != len(shape) or None in shape:
            return None
        for axis, size in zip(axes, shape, strict=True):
            if isinstance(axis, str):
                name, times, parts = scaling(axis)
                if sizes.setdefault(name, size * parts // times) * times != size * parts:
                    return None
            elif axis != size:
                return None
    return sizes


def _covers(rule: Rule, sizes: dict[str, int]) -> bool:
    return all(rule.ranges[axis][0] <= size <= rule.ranges[axis][1] for axis, size in sizes.items())


def _trace_of(recorder: Recorder, inputs: Sequence[Seen], outputs: Sequence[Seen]) -> Trace:
    calls = recorder.calls
    if obstacle := next((call.obstacle for call in calls if call.obstacle), ""):
        raise Untraceable(obstacle)
    if len(calls) > MOST_CALLS:
        raise Untraceable(f"makes more than {MOST_CALLS} calls")
    terms, memories = Terms(calls), {x.memory for x in inputs}
    if any(memories & each for each in terms.written):
        raise Untraceable("changes an input")
    if len(memories | {y.memory for y in outputs}) < len(inputs) + len(outputs):
        raise Untraceable("returns a view of an input or of another output")
    given, made = tuple(map(terms.of, inputs)), tuple(map(terms.of, outputs))
    if {x for x in terms.behind(made) if not x.op} != set(given):
        raise Untraceable("does not compute its outputs from just its inputs, step by step")
    is_known = not terms.follow_sizes and recorder.measured <= set(inputs)
    measured = frozenset(n for n, x in enumerate(inputs) if x in recorder.measured)
    return Trace(given, made, measured if is_known else None)


def _match(sketch: Trace, inputs: tuple[Term, ...], outputs: tuple[Term, ...]) -> Match | None:
    shapes = [
        (seen_of(a).shape, seen_of(b).shape) for a, b in zip(sketch.inputs, inputs, strict=True)
    ]
    flattened = tuple(n for n, (ours, theirs) in enumerate(shapes) if len(ours) != len(theirs))
    if not all(len(shapes[n][0]) == 2 < len(shapes[n][1]) for n in flattened):
        return None
    leads = {str(shapes[n][1][:-1]) for n in flattened}  # as text, since sizes may be symbols
    return Match(inputs, outputs, flattened) if len(leads) <= 1 else None


def _works_by_rows(trace: Trace, flattened: Sequence[int]) -> bool:
    return works_by_rows(trace.outputs, [trace.inputs[n] for n in flattened])
