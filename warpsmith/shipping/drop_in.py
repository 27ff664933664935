"""A callable that stands in for a user's function, and runs the winners where they apply."""

import copy
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import update_wrapper
from typing import Any

import torch

from warpsmith.shipping.swapping.aligning import align
from warpsmith.shipping.swapping.skipping import is_plain, is_watched, needs_gradients
from warpsmith.tracing.draft import Draft
from warpsmith.tracing.invocation import (
    MOST_FORMS,
    Invocation,
    Source,
    fetch,
    flattened,
    form_of,
    invoke,
)
from warpsmith.tracing.program import Untraceable
from warpsmith.tracing.surroundings import Surroundings

_GRADIENTS = (
    "This call needs gradients, so no winner serves it. For inference, use torch.no_grad()."
)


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
        if not self._shipped or is_watched():
            return self._function(*args, **kwargs)
        if self._surroundings.change():
            self._look_around()
        leaves, structure = flattened(args, kwargs)
        everything = [*leaves, *self._surroundings.tensors()]
        if not all(map(is_plain, everything)):
            if any(map(needs_gradients, everything)):
                warnings.warn(_GRADIENTS, stacklevel=2)
            return self._function(*args, **kwargs)
        form = structure, form_of(everything)
        if shortcut := self._shortcuts.get(form):
            outputs = shortcut.run(*[fetch(each, leaves) for each in shortcut.sources])
            outputs = outputs if isinstance(outputs, tuple) else (outputs,)
            return shortcut.invocation.result(leaves, outputs)
        if form in self._shortcuts or len(self._shortcuts) >= MOST_FORMS:
            return self._function(*args, **kwargs)
        result, invocation = invoke(self._function, args, kwargs, self._surroundings)
        self._shortcuts[form] = self._shortcut(invocation)
        return result

    def __deepcopy__(self, memo: dict[int, Any]) -> "DropIn":
        return DropIn(copy.deepcopy(self._function, memo), self._shipped, self.speedup)

    def in_its_place(self) -> Any:
        """For a module, one of the same class and state, so that it can go where that was."""
        if not isinstance(module := self._function, torch.nn.Module):
            return self
        members = {
            "speedup": self.speedup,
            "__call__": lambda _, *args, **kwargs: self(*args, **kwargs),
            "__deepcopy__": lambda _, memo: self.__deepcopy__(memo).in_its_place(),
            "__reduce_ex__": lambda *_: (copy.copy, (module,)),  # it is saved as the original
            "__module__": __name__,
        }
        twin: Any = object.__new__(type(type(module).__name__, (type(module),), members))
        object.__setattr__(twin, "__dict__", vars(module))
        return twin

    def _look_around(self) -> None:
        self._surroundings = Surroundings(self._function)
        if self._shipped:
            align(self._surroundings.tensors())
        self._shortcuts: dict[Hashable, _Shortcut | None] = {}

    def _shortcut(self, invocation: Invocation | Untraceable) -> _Shortcut | None:
        if isinstance(invocation, Untraceable):
            return None
        for each in self._shipped:
            if each.draft.pattern.sizes_of(invocation.program) is not None:
                sources = tuple(invocation.sources[n] for n in each.draft.order)
                return _Shortcut(each.run, sources, invocation)
        return None
