"""Stands in for a module's forward() or for a function, in calls that are not compiled."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

from warpsmith.shipping.dispatch import is_being_transformed
from warpsmith.shipping.library_op import as_results, is_being_captured
from warpsmith.shipping.swapping.part import Match, Part
from warpsmith.tracing.invocation import (
    SETTINGS,
    Invocation,
    Source,
    fetch,
    flattened,
    form_of,
    invoke,
)
from warpsmith.tracing.recorder import is_being_recorded
from warpsmith.tracing.surroundings import Surroundings
from warpsmith.tracing.terms import Terms

MOST_FORMS = 4096  # beyond them, arguments are likely new in each call, and recording only costs
MOST_MISSES = 8  # recordings, after which code that no release has ever fitted is left alone

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_UNSERVED = object()
_recording = threading.RLock()  # it sets a stance of torch.compile, which all threads share


@dataclass(frozen=True)
class _Shortcut:
    part: Part
    sources: tuple[Source, ...]
    flattened: tuple[int, ...]
    outputs: tuple[int, ...]
    """The program's, among the release's."""
    invocation: Invocation

    def __call__(self, leaves: Sequence[Any]) -> Any:
        part, inputs = self.part, [fetch(each, leaves) for each in self.sources]
        lead = inputs[self.flattened[0]].shape[:-1] if self.flattened else None
        for n in self.flattened:
            if inputs[n].shape[:-1] != lead or (rows := _as_rows(inputs[n])) is None:
                return _UNSERVED
            inputs[n] = rows
        rule = part.dispatcher.choose(inputs)
        if not rule or (is_being_captured(inputs[0]) and not part.may_be_captured):
            return _UNSERVED
        results = as_results(part.dispatcher.follow(rule, inputs))
        outputs = [results[n] for n in self.outputs]
        if lead is not None:
            outputs = [y.view(*lead, y.shape[-1]) for y in outputs]
        return self.invocation.result(leaves, outputs)


class StandIn:
    """It records the function once for each form of call, and skips it if a release is the same.

    What it learns holds for all sizes, unless the function or the reference reads one.
    """

    def __init__(
        self,
        place: str,
        function: Callable[..., Any],
        parts: Sequence[Part],
        fallback: Callable[..., Any],
    ) -> None:
        self.place = place
        self.function = function
        self.parts = parts
        self._fallback = fallback
        self._misses: int | None = 0
        self.look_around()

    def look_around(self) -> None:
        self.surroundings = Surroundings(self.function)
        owner = getattr(self.function, "__self__", None)
        self._inner = [each for each in self.surroundings.modules if each is not owner]
        self.has_hooks = any(m._forward_hooks or m._forward_pre_hooks for m in self._inner)
        self.ruled_out: set[Part] = set()
        self.resembled: set[Part] = set()
        self._shortcuts: dict[Hashable, tuple[_Shortcut, ...]] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._misses == MOST_MISSES or _is_watched():
            return self._fallback(*args, **kwargs)
        if self.surroundings.change():
            self.look_around()
        if len(self.ruled_out) == len(self.parts):
            return self._fallback(*args, **kwargs)
        leaves, structure = flattened(args, kwargs)
        everything = leaves + self.surroundings.tensors()
        if not (self.may_skip_python() and all(map(is_plain, everything))):
            return self._fallback(*args, **kwargs)
        manner = structure, torch.is_grad_enabled()
        shortcuts = self._shortcuts.get((manner, form_of(everything, len(leaves))))
        if shortcuts is None:
            shortcuts = self._shortcuts.get((manner, form_of(everything)))
        result = _UNSERVED
        if shortcuts is None and self._may_record(everything):
            result, shortcuts = self.record(args, kwargs, nullcontext())
            self._misses = None if shortcuts or self._misses is None else self._misses + 1
        # Also after a recording, so that the first call gives the same bits as the next.
        for shortcut in shortcuts or ():
            if (served := shortcut(leaves)) is not _UNSERVED:
                return served
        return self._fallback(*args, **kwargs) if result is _UNSERVED else result

    def may_skip_python(self) -> bool:
        is_hooked = self._inner and (_global_forward_hooks or _global_forward_pre_hooks)
        return not (self.has_hooks or is_hooked)

    def record(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], mode: AbstractContextManager[Any]
    ) -> tuple[Any, tuple[_Shortcut, ...]]:
        leaves, structure = flattened(args, kwargs)
        everything, gradients = leaves + self.surroundings.tensors(), torch.is_grad_enabled()
        at_all_sizes, at_these = form_of(everything, len(leaves)), form_of(everything)
        with _recording, mode:
            result, invocation = invoke(
                self.function, args, kwargs, self.surroundings, gradients=gradients
            )
        found = list(self._found(invocation)) if isinstance(invocation, Invocation) else []
        shortcuts = tuple(shortcut for shortcut, _ in found)
        if isinstance(invocation, Invocation) and not _reads_sizes(invocation):
            form = at_all_sizes if all(is_general for _, is_general in found) else at_these
        else:
            form = at_these
        self._shortcuts[(structure, gradients), form] = shortcuts
        return result, shortcuts

    def _may_record(self, everything: Sequence[Any]) -> bool:
        tensors = (x for x in everything if isinstance(x, torch.Tensor))
        return len(self._shortcuts) < MOST_FORMS and not any(map(is_being_captured, tensors))

    def _found(self, invocation: Invocation) -> Iterator[tuple[_Shortcut, bool]]:
        """With whether each holds at all sizes of the arguments."""
        program, terms = invocation.program, Terms(invocation.calls)
        if any(x.memory in each for x in program.inputs for each in terms.written):
            return
        if len({y.memory for y in program.outputs}) < len(program.outputs):
            return
        sources = dict(zip(map(terms.of, program.inputs), invocation.sources, strict=True))
        wanted = list(map(terms.of, program.outputs))

        def is_whole(match: Match) -> bool:
            return set(match.inputs) <= set(sources) and set(wanted) <= set(match.outputs)

        for part in (each for each in self.parts if len(each.inputs) == len(sources)):
            for match in filter(is_whole, part.matches(terms.made)):
                self.resembled.add(part)
                ours = tuple(sources[x] for x in match.inputs)
                held = [n for n, each in enumerate(ours) if not isinstance(each, int)]
                if not (trace := part.proof(match, part.trace_at)):
                    part.objection = f"{self.place} takes the same steps with other numbers."
                elif misfit := part.misfit(match.forms, held):
                    part.objection = f"{self.place} does the same, but {misfit}."
                    break
                else:
                    part.places[self.place] = None
                    outputs = tuple(map(match.outputs.index, wanted))
                    is_general = trace.measured is not None and trace.measured <= set(held)
                    yield _Shortcut(part, ours, match.flattened, outputs, invocation), is_general
                    break


def is_plain(leaf: Any) -> bool:
    if type(leaf) not in _PLAIN:
        return isinstance(leaf, SETTINGS)
    needs_gradients = leaf.requires_grad and torch.is_grad_enabled()
    return leaf.layout is torch.strided and not (needs_gradients or leaf.is_nested)


def _is_watched() -> bool:
    """Whoever records or transforms the calls must see the original's."""
    return is_being_transformed() or is_being_recorded()


def _reads_sizes(invocation: Invocation) -> bool:
    """Those of its weights are part of every form."""
    pairs = zip(invocation.program.inputs, invocation.sources, strict=True)
    held = {x for x, source in pairs if not isinstance(source, int)}
    return Terms(invocation.calls).follow_sizes or not invocation.measured <= held


def _as_rows(x: torch.Tensor) -> torch.Tensor | None:
    try:
        return x.view(-1, x.shape[-1])
    except RuntimeError:  # only a copy would do, which was not timed
        return None
