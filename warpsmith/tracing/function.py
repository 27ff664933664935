"""Drafts the contexts of a function or a module, from example calls."""

import pickle
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import keystr, tree_flatten, tree_flatten_with_path, tree_leaves

from warpsmith.errors import CannotTrace
from warpsmith.tracing.draft import Draft, identifiers, layout_of
from warpsmith.tracing.examples import Arguments, signature_of
from warpsmith.tracing.invocation import SETTINGS, Invocation, fetch, invoke
from warpsmith.tracing.pattern import Example, patterns_of
from warpsmith.tracing.program import Untraceable
from warpsmith.tracing.records import opened
from warpsmith.tracing.surroundings import Surroundings
from warpsmith.tracing.undo import Undo

_CURE = "Optimize a part that only computes, or write a context file: see `warpsmith init`."
_CHANGED_BY_TRAINING = (nn.modules.batchnorm._BatchNorm, nn.modules.dropout._DropoutNd)
# The source repeats the same ops, so only a sum that is ordered by chance may differ.
_SAME = 0.02


@dataclass(frozen=True)
class Traced:
    invocation: Invocation
    example: Example
    order: tuple[int, ...]


def drafts_of(function: Callable[..., Any], calls: Sequence[Arguments]) -> list[Draft]:
    """One for each path that the examples take through it. No tensor is left changed."""
    every = [tree_leaves(call) for call in calls]
    for leaf in (leaf for leaves in every for leaf in leaves):
        if not isinstance(leaf, (torch.Tensor, *SETTINGS)):
            raise CannotTrace(
                f"An example holds a {type(leaf).__name__}. Pass tensors, numbers and strings, in "
                "tuples, lists and dicts, and bind anything else with functools.partial."
            )
    surroundings = Surroundings(function)
    for module in surroundings.modules:
        if isinstance(module, torch.jit.ScriptModule):
            raise CannotTrace("A scripted module cannot be traced. Pass the one that it came from.")
        is_affected = isinstance(module, _CHANGED_BY_TRAINING) and vars(module).get("p", 1)
        if module.training and is_affected:
            raise CannotTrace(f"A {type(module).__name__} is in training mode. Call .eval() first.")
    shared = set.intersection(*(set(map(id, leaves)) for leaves in every)) if calls[1:] else set()
    restore = surroundings.saved()
    try:
        traced = [_traced(function, call, shared) for call in calls]
    except Untraceable as obstacle:
        restore()
        reason = f"The function cannot be traced, because it {obstacle}."
        raise CannotTrace(f"{reason} {_CURE}") from None
    orders = {id(each.example): each.order for each in traced}
    patterns = patterns_of([each.example for each in traced])
    return [Draft(each, orders[id(each.examples[0])]) for each in patterns]


def _traced(function: Callable[..., Any], call: Arguments, shared: set[int]) -> Traced:
    leaves, structure = tree_flatten(tuple(call))
    with torch.inference_mode(False):  # where a change in place leaves no mark
        copies = {id(x): x.clone() for x in leaves if torch.is_tensor(x) and x.is_inference()}
        leaves = [copies.get(id(x), x) for x in leaves]

        def observed(samples: bool) -> tuple[list[torch.Tensor], Invocation | Untraceable]:
            surroundings, generators = Surroundings(function), _generators()
            undo = Undo([*filter(torch.is_tensor, leaves), *surroundings.tensors()])
            try:
                with undo:
                    args, kwargs = structure.unflatten(leaves)
                    result, invocation = invoke(function, args, kwargs, surroundings, samples)
                if samples and _generators() != generators:
                    raise Untraceable("is random")
                inputs = _inputs(invocation, leaves) if isinstance(invocation, Invocation) else []
                return _effects(result, inputs, invocation), invocation
            finally:
                undo.restore()

        observed(samples=False)  # a first call may fill caches
        effects, invocation = observed(samples=True)
        if isinstance(invocation, Untraceable):
            raise invocation
        program, inputs = invocation.program, _inputs(invocation, leaves)
        names, order = _names(function, call, invocation)
        constant = tuple(
            n not in program.mutated
            and (not isinstance(source, int) or isinstance(x, nn.Parameter) or id(x) in shared)
            for n, (source, x) in enumerate(zip(invocation.sources, inputs, strict=True))
        )
        if all(constant):  # one example was given twice
            constant = tuple(not isinstance(source, int) for source in invocation.sources)
        traced = Traced(invocation, Example(program, names, constant), order)
        _require_known_layouts(traced.example)
        again = observed(samples=False)[1]
        if isinstance(again, Untraceable) or again.program.key != program.key:
            raise Untraceable("does something else each time")
        _require_the_same_effects(traced, leaves, effects)
    return traced


def _generators() -> list[object]:
    on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    of_torch = [state.tolist() for state in (torch.get_rng_state(), *on_gpus)]
    return [of_torch, random.getstate(), pickle.dumps(np.random.get_state())]


def _inputs(invocation: Invocation, leaves: Sequence[Any]) -> list[torch.Tensor]:
    return [fetch(source, leaves) for source in invocation.sources]


def _effects(
    result: Any, inputs: Sequence[torch.Tensor], invocation: Invocation | Untraceable
) -> list[torch.Tensor]:
    mutated = invocation.program.mutated if isinstance(invocation, Invocation) else ()
    tensors = [*filter(torch.is_tensor, tree_leaves(opened(result))), *(inputs[n] for n in mutated)]
    return [y.detach().clone() for y in tensors]


def _names(
    function: Callable[..., Any], call: Arguments, invocation: Invocation
) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """Of the program's inputs, and their order: as in the signature, and then what it holds."""
    leaves, structure = tree_flatten(tuple(call))
    args, kwargs = structure.unflatten(range(len(leaves)))
    bound = signature_of(function).bind(*args, **kwargs).arguments
    paths = {n: keystr(path) for path, n in tree_flatten_with_path(dict(bound))[0]}
    ranks = {n: rank for rank, n in enumerate(paths)}
    sources = invocation.sources
    names = identifiers(paths[each] if isinstance(each, int) else each.name for each in sources)
    places = [ranks[each] if isinstance(each, int) else len(ranks) for each in sources]
    return names, tuple(sorted(range(len(sources)), key=places.__getitem__))


def _require_known_layouts(example: Example) -> None:
    for name, x in zip(example.names, example.program.inputs, strict=True):
        if layout_of(x) is None:
            raise CannotTrace(
                f"{name} has the strides {x.strides}, which no layout of a context describes. "
                "Pass it contiguous, or move its permute() or expand() into the function."
            )


def _require_the_same_effects(
    traced: Traced, leaves: Sequence[Any], effects: Sequence[torch.Tensor]
) -> None:
    [pattern], invocation = patterns_of([traced.example]), traced.invocation
    inputs = _inputs(invocation, leaves)
    undo = Undo(inputs)
    try:
        with undo, torch.no_grad():
            outputs = tree_leaves(Draft(pattern, traced.order).reference(*inputs))
        repeated = _effects(invocation.result(leaves, outputs), inputs, invocation)
    finally:
        undo.restore()
    for ours, theirs in zip(repeated, effects, strict=True):
        ours, theirs = (y.float().nan_to_num(0, 0, 0) for y in (ours, theirs))
        if (ours - theirs).abs().mean() > _SAME * theirs.abs().mean():
            raise Untraceable("works on its tensors outside PyTorch")
