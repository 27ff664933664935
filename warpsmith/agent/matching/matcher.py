"""Holds other contexts' references against a target's. The judge has the last word."""

import warnings
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import torch

from warpsmith.agent.matching.adapter import Adapter, Returned
from warpsmith.agent.matching.calling import InFp32, InMiniature, call
from warpsmith.agent.matching.epsilon import Swap
from warpsmith.agent.matching.guards import guard_for
from warpsmith.agent.matching.paging import paged_arrangements
from warpsmith.agent.matching.probe import Probe, Trial, agree, probe_of
from warpsmith.agent.matching.results import Result, results_in
from warpsmith.agent.matching.views import arrangements, evaluated
from warpsmith.context.source import ContextSource, normalized
from warpsmith.evaluators.answer import Answer

_NARROWINGS = {torch.bfloat16: ".bfloat16()", torch.float16: ".half()"}


class Matcher:
    def __init__(self, target: ContextSource) -> None:
        self._source, self._target = target, target.load()

    def adapter_for(self, origin: ContextSource, is_library: bool = False) -> Adapter | None:
        """The library's kernels take more than their ops declare, unlike a winner.

        That is fp32, fp16 and bf16 alike, pages of any size, and rows with a stride of 0.
        """
        target = self._target
        ways = arrangements(target, origin.inputs, any_float=is_library)
        ways += paged_arrangements(target, origin.inputs) if is_library else ()
        for arguments in ways:
            plain = Adapter(origin, tuple(target.inputs), arguments)
            is_same = not plain.wraps and self._is_written_like(origin)
            if adapter := plain if is_same else self._tried(plain):
                pairs = zip(arguments, origin.inputs, strict=True)
                guards = [guard_for(target, *pair, may_repeat=is_library) for pair in pairs]
                if None not in guards:
                    return replace(adapter, guards=tuple(each or "" for each in guards))
        return None

    @cached_property
    def _probe(self) -> Probe | None:
        return probe_of(self._target)

    def _is_written_like(self, origin: ContextSource) -> bool:
        """Then neither has to run, and so neither needs to be able to on a CPU."""
        ours = self._source
        if ours.problem != origin.problem:  # which gives a reference its module and its scalars
            return False
        renamed = ours.reference.replace(f"def {ours.function}(", f"def {origin.function}(")
        return normalized(renamed) == normalized(origin.reference)

    def _tried(self, plain: Adapter) -> Adapter | None:
        # The other context's code may raise anything at these inputs, or may no longer load.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            return _fitted(plain, self._probe) if self._probe else None
        return None


def _fitted(plain: Adapter, probe: Probe) -> Adapter | None:
    """With the kernel's own epsilon, and then with each of the target's."""
    first = probe.trials[0]
    as_written = _answer(plain, first, mode := InFp32(probe.shrunk))
    swaps = [Swap(old, new) for old in mode.epsilons for new in probe.epsilons if old != new]
    for swap in (None, *swaps):
        found = _answer(plain, first, InFp32(probe.shrunk, swap)) if swap else as_written
        results = results_in(_returned(found), _returned(first.answer), first.inputs)
        if results is not None and all(
            _holds(plain, results, trial, InFp32(probe.shrunk, swap)) for trial in probe.trials
        ):
            return _returning(replace(plain, epsilon=swap), results, probe)
    return None


def _holds(adapter: Adapter, results: list[Result], trial: Trial, mode: InMiniature) -> bool:
    answer = _answer(adapter, trial, mode)
    found = [result.of(answer.tensors, trial.inputs) for result in results]
    pairs = zip(adapter.arguments, adapter.origin.inputs, strict=True)
    names = [view.input for view, each in pairs if each.mutated]
    changed = dict(zip(names, answer.tensors[len(answer.contiguous) :], strict=True))
    found += [changed[name] for name in adapter.parameters if name in changed]
    return all(agree(*pair) for pair in zip(found, trial.answer.tensors, strict=True))


def _answer(adapter: Adapter, trial: Trial, mode: InMiniature) -> Answer:
    inputs = [evaluated(view.text, trial.inputs) for view in adapter.arguments]
    return call(adapter.origin.load(), inputs, mode)


def _returned(answer: Answer) -> list[torch.Tensor]:
    """Without the inputs that it changes."""
    return answer.tensors[: len(answer.contiguous)]


def _returning(adapter: Adapter, results: list[Result], probe: Probe) -> Adapter | None:
    """Settles the dtypes. An output can be narrowed, but digits that it has lost stay lost."""
    declared = probe.as_declared
    found, cast = _answer(adapter, declared, InMiniature(probe.shrunk)), []
    for result, wanted in zip(results, _returned(declared.answer), strict=True):
        dtype = found.tensors[result.position].dtype
        if dtype == torch.float32 and wanted.dtype in _NARROWINGS:
            result = result._replace(calls=result.calls + _NARROWINGS[wanted.dtype])
        elif dtype != wanted.dtype:
            return None
        cast.append(result)
    count, container = len(_returned(found)), declared.answer.container
    if container == found.container and cast == [Result(n, "") for n in range(count)]:
        return adapter
    unpacked = count if found.container in ("tuple", "list") else 0
    return replace(adapter, returned=Returned(cast, container, unpacked))
