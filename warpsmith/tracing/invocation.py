"""One call of a user's function, as a program and the way from its arguments to its result."""

import enum
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import torch
from torch.utils._pytree import TreeSpec, tree_flatten, tree_unflatten

from warpsmith.tracing.program import Program, Untraceable, program_of
from warpsmith.tracing.recorder import Call, Recorder, Seen
from warpsmith.tracing.records import closed, opened
from warpsmith.tracing.surroundings import Place, Surroundings

MOST_FORMS = 4096  # beyond them, arguments are likely new in each call, and recording only costs
SETTINGS = (type(None), bool, int, float, str, enum.Enum, torch.dtype, torch.device)
_LEAVES = (torch.Tensor, *SETTINGS)

Source = int | Place
"""The position of a tensor among the flattened arguments, or where the function holds it."""


@dataclass(frozen=True)
class Output:
    position: int


@dataclass(frozen=True)
class Given:
    """An input that is returned as it is, perhaps after a change in place."""

    source: Source


@dataclass(frozen=True)
class Invocation:
    program: Program
    sources: tuple[Source, ...]
    """Of the program's inputs."""
    results: tuple[Any, ...]
    """Each an Output, a Given or a plain value."""
    structure: TreeSpec
    calls: tuple[Call, ...]
    measured: frozenset[Seen]

    def result(self, leaves: Sequence[Any], outputs: Sequence[torch.Tensor]) -> Any:
        def value(each: Any) -> Any:
            if isinstance(each, Given):
                return fetch(each.source, leaves)
            return outputs[each.position] if isinstance(each, Output) else each

        if self.structure.is_leaf():
            return value(self.results[0])
        result = tree_unflatten(map(value, self.results), self.structure)
        return closed(result) if any(isinstance(y, type) for y in self.results) else result


def fetch(source: Source, leaves: Sequence[Any]) -> Any:
    return leaves[source] if isinstance(source, int) else source.table[source.key]


def flattened(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], Hashable]:
    """As tree_flatten orders them. That takes longer than a launch, so flat calls go without."""
    leaves = [*args, *kwargs.values()]
    if all(map(isinstance, leaves, repeat(_LEAVES))):
        return leaves, tuple(kwargs)
    leaves, structure = tree_flatten((args, kwargs))
    return leaves, repr(structure)


def form_of(leaves: Sequence[Any], unmeasured: int = 0) -> Hashable:
    """All that Python code can ask of these without reading a tensor, such as which are one.

    Of the first `unmeasured`, the rank stands for the sizes and strides.
    """
    firsts: dict[int, int] = {}
    return tuple(
        [
            (
                x.ndim if n < unmeasured else (x.shape, x.stride()),
                x.dtype,
                x.device,
                firsts.setdefault(id(x), n),
                _attributes(x) if vars(x) else (),
            )
            if isinstance(x, torch.Tensor)
            else _setting(x)
            for n, x in enumerate(leaves)
        ]
    )


def _attributes(x: torch.Tensor) -> Hashable:
    named = vars(x).items()
    return tuple([(k, _setting(v) if isinstance(v, SETTINGS) else id(v)) for k, v in named])


def _setting(value: Any) -> Hashable:
    kind: type = type(value)
    return kind, repr(value) if isinstance(value, float) else value  # -0.0 equals 0.0


def invoke(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    surroundings: Surroundings,
    samples: bool = False,
    gradients: bool = False,
) -> tuple[Any, Invocation | Untraceable]:
    """Calls it once, and gives its own result whether or not that can be repeated."""
    (leaves, structure), held = tree_flatten((args, kwargs)), surroundings.tensors()
    found: list[tuple[Source, Any]] = [
        *enumerate(leaves),
        *zip(surroundings.places, held, strict=True),
    ]
    sources = {id(x): source for source, x in reversed(found) if isinstance(x, torch.Tensor)}
    form = form_of([*leaves, *held])
    with (
        torch.set_grad_enabled(gradients),
        torch.compiler.set_stance("force_eager"),
        Recorder(samples) as recorder,
    ):
        result = function(*args, **kwargs)
    returned, shape = tree_flatten(opened(result))
    try:
        after, arranged = tree_flatten((args, kwargs))
        if arranged != structure or any(map(operator.is_not, after, leaves)):
            raise Untraceable("changes a list or a dict that it is given, which a kernel would not")
        pairs = zip(surroundings.places, held, strict=True)
        rebound = (place.name for place, x in pairs if fetch(place, ()) is not x)
        if changed := surroundings.change() or next(rebound, None):
            raise Untraceable(f"changes {changed}, which a kernel would not")
        if form_of([*leaves, *held]) != form:
            raise Untraceable("changes the shape or an attribute of a tensor in place")
        outputs: list[Seen] = []
        results = [
            Given(sources[id(y)]) if id(y) in sources else _result(y, recorder, outputs)
            for y in returned
        ]
        program = _program(recorder, outputs)
        used = [id(recorder.given[x]()) for x in program.inputs]
        if not all(each in sources for each in used):
            raise Untraceable(
                "uses a tensor that is neither an argument nor in reach of its variables, "
                "such as one that NumPy or an extension made"
            )
    except Untraceable as obstacle:
        return result, obstacle
    origins, calls = tuple(sources[each] for each in used), tuple(recorder.calls)
    return result, Invocation(
        program, origins, tuple(results), shape, calls, frozenset(recorder.measured)
    )


def _result(y: Any, recorder: Recorder, outputs: list[Seen]) -> Any:
    if isinstance(y, (*SETTINGS, type)):
        return y
    if not isinstance(y, torch.Tensor):
        raise Untraceable(f"returns a {type(y).__name__}")
    if (seen := recorder.seen(y)) in recorder.given:
        raise Untraceable("returns a tensor that PyTorch's own ops did not make")
    if seen not in outputs:
        outputs.append(seen)
    return Output(outputs.index(seen))


def _program(recorder: Recorder, outputs: Sequence[Seen]) -> Program:
    kept = recorder.alive() - {*outputs, *recorder.given}
    program = program_of(recorder.calls, outputs)
    inputs = {x.memory for x in (*program.inputs, *outputs)}
    if any(x.memory not in inputs for x in kept):
        raise Untraceable("keeps a tensor for later, which a kernel would not")
    if not (outputs or program.mutated):
        raise Untraceable("computes no tensor")
    return program
