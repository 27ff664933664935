"""Stands in for a module's forward() or for a function, in calls that are not compiled."""

import math
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch._C._dynamo.guards import TensorGuards
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

from warpsmith.shipping.dispatch import VERIFIED_ALIGNMENT, Rule
from warpsmith.shipping.library_op import as_results, is_being_captured
from warpsmith.shipping.swapping.part import Match, Part
from warpsmith.shipping.swapping.skipping import is_plain, is_watched
from warpsmith.tracing.invocation import (
    MOST_FORMS,
    SETTINGS,
    Invocation,
    Source,
    fetch,
    flattened,
    form_of,
    invoke,
)
from warpsmith.tracing.surroundings import Surroundings
from warpsmith.tracing.terms import Terms

MOST_MISSES = 8  # recordings, after which code that no release has ever fitted is left alone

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

    def inputs(self, leaves: Sequence[Any]) -> list[torch.Tensor]:
        inputs = [fetch(each, leaves) for each in self.sources]
        for n in self.flattened:
            inputs[n] = inputs[n].view(-1, inputs[n].size(-1))
        return inputs

    def rule_for(self, leaves: Sequence[Any]) -> Rule | None:
        if len({self._lead(leaves, n) for n in self.flattened}) > 1:  # they are broadcast
            return None
        try:
            return self.part.dispatcher.choose(self.inputs(leaves))
        except RuntimeError:  # only a copy would merge the rows, and that was not timed
            return None

    def follow(self, rule: Rule, leaves: Sequence[Any]) -> Any:
        result = self.part.dispatcher.follow(rule, self.inputs(leaves))
        if self.is_bare and isinstance(result, torch.Tensor):
            return result
        results = as_results(result)
        outputs = [results[n] for n in self.outputs]
        if self.flattened:
            lead = self._lead(leaves, self.flattened[0])
            outputs = [y.view(*lead, -1) for y in outputs]
        return self.invocation.result(leaves, outputs)

    @cached_property
    def is_bare(self) -> bool:
        """Whether the kernel's one tensor is the result as it is."""
        return self.invocation.structure.is_leaf() and not self.flattened

    def _lead(self, leaves: Sequence[Any], position: int) -> Any:
        return fetch(self.sources[position], leaves).shape[:-1]


class _Decision:
    """How one call was served. It holds for the next, if that has tensors of just the same form.

    Dynamo's guards tell that in a tenth of the time that Python takes.
    """

    def __init__(
        self, tensors: Sequence[Any], shortcut: _Shortcut | None, rule: Rule | None
    ) -> None:
        self.shortcut, self.rule = shortcut, rule
        self._rules = shortcut and shortcut.part.dispatcher.rules
        self._guards = TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        self._count, self._gradients = len(tensors), torch.is_grad_enabled()
        self._attributes = [vars(x).copy() for x in tensors]

    def holds_for(self, tensors: Sequence[Any]) -> bool:
        return (
            len(tensors) == self._count
            and self._guards.check(*tensors)
            and torch.is_grad_enabled() == self._gradients
            and (
                self.shortcut is None  # the original is right for any call
                or (
                    self.shortcut.part.dispatcher.rules is self._rules  # until a kernel fails
                    and _are_apart_and_aligned(tensors)
                    and list(map(vars, tensors)) == self._attributes
                )
            )
        )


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
        self._misses, self._has_fitted = 0, False
        self.look_around()

    def look_around(self) -> None:
        self.surroundings = Surroundings(self.function)
        owner = getattr(self.function, "__self__", None)
        self._inner = [each for each in self.surroundings.modules if each is not owner]
        self.has_hooks = any(m._forward_hooks or m._forward_pre_hooks for m in self._inner)
        self._last: _Decision | None = None
        self.ruled_out: set[Part] = set()
        self.resembled: set[Part] = set()
        self._shortcuts: dict[Hashable, tuple[_Shortcut, ...]] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._misses >= MOST_MISSES or is_watched():
            return self._fallback(*args, **kwargs)
        if self.surroundings.change():
            self.look_around()
        if len(self.ruled_out) == len(self.parts) or not self.may_skip_python():
            return self._fallback(*args, **kwargs)
        held, last = self.surroundings.tensors(), self._last
        if last and not kwargs and last.holds_for((*args, *held)):
            if last.shortcut and last.rule:
                return last.shortcut.follow(last.rule, args)
            return self._fallback(*args)
        return self._decided(args, kwargs, held)

    def _decided(self, args: tuple[Any, ...], kwargs: dict[str, Any], held: list[Any]) -> Any:
        leaves, structure = flattened(args, kwargs)
        everything = leaves + held
        if not all(map(is_plain, everything)):
            return self._fallback(*args, **kwargs)
        manner = structure, torch.is_grad_enabled()
        shortcuts = self._shortcuts.get((manner, form_of(everything, len(leaves))))
        if shortcuts is None:
            shortcuts = self._shortcuts.get((manner, form_of(everything)))
        is_captured = any(is_being_captured(x) for x in everything if isinstance(x, torch.Tensor))
        result = _UNSERVED
        if shortcuts is None and len(self._shortcuts) < MOST_FORMS and not is_captured:
            result, shortcuts = self.record(args, kwargs, nullcontext())
            self._misses += not self._has_fitted
        allowed = (each for each in shortcuts or () if not is_captured or each.part.may_be_captured)
        choices = ((each, rule) for each in allowed if (rule := each.rule_for(leaves)))
        shortcut, rule = next(choices, (None, None))
        if structure == () and not is_captured and _may_be_repeated(everything, shortcut):
            self._last = _Decision(everything, shortcut, rule)
        if shortcut and rule:  # after a recording too, so that the first call has the same bits
            return shortcut.follow(rule, leaves)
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
                    part.places[self.place], self._has_fitted = None, True
                    outputs = tuple(map(match.outputs.index, wanted))
                    is_general = trace.measured is not None and trace.measured <= set(held)
                    yield _Shortcut(part, ours, match.flattened, outputs, invocation), is_general
                    break


def _reads_sizes(invocation: Invocation) -> bool:
    """Those of its weights are part of every form."""
    pairs = zip(invocation.program.inputs, invocation.sources, strict=True)
    held = {x for x, source in pairs if not isinstance(source, int)}
    return Terms(invocation.calls).follow_sizes or not invocation.measured <= held


def _may_be_repeated(everything: Sequence[Any], shortcut: _Shortcut | None) -> bool:
    """Whether all that the decision rests on is what _Decision checks."""
    if not (everything and all(map(torch.is_tensor, everything))):
        return False
    if shortcut and everything[0].is_cuda and not shortcut.part.may_be_captured:
        return False
    attributes = (value for x in everything for value in vars(x).values())
    return _are_apart_and_aligned(everything) and all(isinstance(x, SETTINGS) for x in attributes)


def _are_apart_and_aligned(tensors: Sequence[torch.Tensor]) -> bool:
    addresses = set(map(torch.Tensor.data_ptr, tensors))
    return len(addresses) == len(tensors) and not math.gcd(*addresses) % VERIFIED_ALIGNMENT
