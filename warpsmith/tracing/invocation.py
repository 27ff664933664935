"""One call of a user's function, as a program and the way from its arguments to its result."""

import enum
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import TreeSpec, tree_flatten, tree_unflatten

from warpsmith.tracing.program import Program, Untraceable, program_of
from warpsmith.tracing.recorder import Recorder, Seen
from warpsmith.tracing.surroundings import Place, Surroundings

SETTINGS = (type(None), bool, int, float, str, enum.Enum, torch.dtype, torch.device)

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

    def result(self, leaves: Sequence[Any], outputs: Sequence[torch.Tensor]) -> Any:
        def value(each: Any) -> Any:
            if isinstance(each, Given):
                return fetch(each.source, leaves)
            return outputs[each.position] if isinstance(each, Output) else each

        if self.structure.is_leaf():
            return value(self.results[0])
        return tree_unflatten(map(value, self.results), self.structure)


def fetch(source: Source, leaves: Sequence[Any]) -> Any:
    return leaves[source] if isinstance(source, int) else source.table[source.key]


def form_of(leaf: Any) -> Hashable:
    """All that Python code can ask of an argument without reading a tensor."""
    if isinstance(leaf, torch.Tensor):
        return leaf.shape, leaf.stride(), leaf.dtype, leaf.device
    kind: type = type(leaf)
    return kind, repr(leaf) if isinstance(leaf, float) else leaf  # -0.0 equals 0.0


def invoke(
    function: Callable[..., Any],
    leaves: Sequence[Any],
    structure: TreeSpec,
    surroundings: Surroundings,
    samples: bool = False,
) -> tuple[Any, Invocation | Untraceable]:
    """Calls it once, and gives its own result whether or not that can be repeated."""
    # One tensor may be passed twice, or also be held. In the next call they may be two.
    twins = [x.detach() if isinstance(x, torch.Tensor) else x for x in leaves]
    sources: dict[int, Source] = {
        **surroundings.places,
        **{id(x): n for n, x in enumerate(twins) if isinstance(x, torch.Tensor)},
    }
    args, kwargs = tree_unflatten(twins, structure)
    with torch.no_grad(), torch.compiler.set_stance("force_eager"), Recorder(samples) as recorder:
        result = function(*args, **kwargs)
    returned, shape = tree_flatten(result)
    given = [sources.get(id(y)) if isinstance(y, torch.Tensor) else None for y in returned]
    if any(isinstance(each, int) for each in given):
        pairs = zip(returned, given, strict=True)
        result = tree_unflatten([leaves[n] if isinstance(n, int) else y for y, n in pairs], shape)
    try:
        if changed := surroundings.change():
            raise Untraceable(f"changes {changed}, which a kernel would not")
        outputs: list[Seen] = []
        results = [
            _result(y, recorder, outputs) if source is None else Given(source)
            for y, source in zip(returned, given, strict=True)
        ]
        program = _program(recorder, outputs)
        held = [id(recorder.given[x]()) for x in program.inputs]
        if not all(each in sources for each in held):
            raise Untraceable(
                "uses a tensor that is neither an argument nor in reach of its variables, "
                "such as one that NumPy or an extension made"
            )
    except Untraceable as obstacle:
        return result, obstacle
    return result, Invocation(program, tuple(sources[each] for each in held), tuple(results), shape)


def _result(y: Any, recorder: Recorder, outputs: list[Seen]) -> Any:
    if isinstance(y, SETTINGS):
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
