"""A callable that stands in for a user's function, and runs the winners where they apply."""

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import update_wrapper
from typing import Any

import torch
from torch.utils._pytree import tree_flatten

from warpsmith.shipping.dispatch import is_being_transformed
from warpsmith.tracing.draft import Draft
from warpsmith.tracing.invocation import SETTINGS, Invocation, Source, fetch, form_of, invoke
from warpsmith.tracing.program import Untraceable
from warpsmith.tracing.surroundings import Surroundings

MOST_FORMS = 4096  # beyond them, arguments are likely new in each call, and tracing only costs


@dataclass(frozen=True)
class Shipped:
    draft: Draft
    run: Callable[..., Any]
    """That of the exported file."""


@dataclass(frozen=True)
class _Shortcut:
    run: Callable[..., Any]
    sources: tuple[Source, ...]
    invocation: Invocation


class DropIn:
    """The first call of each form runs the function itself, to see what it does for that form.

    Python may branch on sizes, scalars and attributes, and a trace shows only one of its paths.
    """

    def __init__(
        self, function: Callable[..., Any], shipped: Sequence[Shipped], speedup: float | None
    ) -> None:
        update_wrapper(self, function, updated=())
        self.speedup = speedup
        """Over the best of eager and compiled, on the examples. None if nothing won."""
        self._function = function
        self._shipped = shipped
        self._look_around()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self._shipped or is_being_transformed():
            return self._function(*args, **kwargs)
        if self._surroundings.change():
            self._look_around()
        leaves, structure = _flattened(args, kwargs)
        everything = [*leaves, *[each.table[each.key] for each in self._places]]
        if not all(map(_may_skip_python, everything)):
            return self._function(*args, **kwargs)
        form = (structure, *map(form_of, everything))
        if shortcut := self._shortcuts.get(form):
            outputs = shortcut.run(*[fetch(each, leaves) for each in shortcut.sources])
            outputs = outputs if isinstance(outputs, tuple) else (outputs,)
            return shortcut.invocation.result(leaves, outputs)
        if form in self._shortcuts or len(self._shortcuts) >= MOST_FORMS:
            return self._function(*args, **kwargs)
        result, invocation = invoke(
            self._function, *tree_flatten((args, kwargs)), self._surroundings
        )
        self._shortcuts[form] = self._shortcut(invocation)
        return result

    def __deepcopy__(self, memo: dict[int, Any]) -> "DropIn":
        return DropIn(copy.deepcopy(self._function, memo), self._shipped, self.speedup)

    def _look_around(self) -> None:
        self._surroundings = Surroundings(self._function)
        self._places = list(self._surroundings.places.values())
        self._shortcuts: dict[Hashable, _Shortcut | None] = {}

    def _shortcut(self, invocation: Invocation | Untraceable) -> _Shortcut | None:
        if isinstance(invocation, Untraceable):
            return None
        for each in self._shipped:
            if each.draft.pattern.sizes_of(invocation.program) is not None:
                sources = tuple(invocation.sources[n] for n in each.draft.order)
                return _Shortcut(each.run, sources, invocation)
        return None


def _flattened(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], Hashable]:
    """As tree_flatten orders them. That takes longer than a launch, so flat calls go without."""
    leaves = [*args, *kwargs.values()]
    if all(isinstance(x, (torch.Tensor, *SETTINGS)) for x in leaves):
        return leaves, tuple(kwargs)
    leaves, structure = tree_flatten((args, kwargs))
    return leaves, repr(structure)


def _may_skip_python(leaf: Any) -> bool:
    if type(leaf) not in (torch.Tensor, torch.nn.Parameter):
        return isinstance(leaf, SETTINGS)
    is_dense = leaf.layout is torch.strided and not leaf.is_nested
    return is_dense and not (leaf.requires_grad and torch.is_grad_enabled())
