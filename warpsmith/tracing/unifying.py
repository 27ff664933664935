"""Finds the inputs for which a reference's terms are those of other code.

Nothing is tried on values, so code that differs only in rare cases is never taken for the same.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from warpsmith.tracing.terms import UNARY, Term

MOST_STEPS = 20_000  # each sum and product may double the ways to pair the operands
SAME_FLOAT = 1e-12  # 1 / sqrt(n) and n ** -0.5 differ in the last place

_INTEGERS, _FLOATS = (int, torch.SymInt), (float, torch.SymFloat)
_POINTWISE = {*UNARY, "add", "sub", "mul", "div", "pow", "gelu", "cast"}

Goal = tuple[Any, Any]
"""A part of the reference, and what it must be."""


@dataclass(frozen=True)
class Solution:
    bound: Mapping[Term, Term]
    numbers: tuple[Goal, ...] = ()
    """Those that have yet to be compared, since they may follow the sizes."""

    def has_equal_numbers(self) -> bool:
        """With symbolic sizes, torch.compile guards what this relies on."""
        if not all(_is_equal(*map(hint, pair)) for pair in self.numbers):
            return False
        return all(_is_equal(*pair) for pair in self.numbers)


class Unifier:
    """A cast is passed over if it loses nothing that the reference's inputs have."""

    def __init__(self, inputs: Sequence[Term], outputs: Sequence[Term]) -> None:
        floats = {x.dtype for x in inputs if x.dtype and x.dtype.is_floating_point}
        are_narrow = floats <= {torch.float16, torch.bfloat16, torch.float32}
        self._harmless = {torch.float32, torch.float64} if are_narrow else {torch.float64}
        if len(floats) == 1:
            self._harmless |= floats
        self._last_steps = {self.chain(y)[-1] for y in outputs}

    def chain(self, term: Term) -> list[Term]:
        """The term, and what is left without each of its harmless casts."""
        chain = [term]
        while term.op == "cast":
            term, dtype = term.args
            is_float = term.dtype and term.dtype.is_floating_point
            if dtype != term.dtype and not (is_float and dtype in self._harmless):
                break
            chain.append(term)
        return chain

    def solutions(self, goals: Sequence[Goal], start: Solution) -> Iterator[Solution]:
        stack = [(tuple(goals), start)]
        for _ in range(MOST_STEPS):
            if not stack:
                return
            open_goals, solution = stack.pop()
            if not open_goals:
                yield solution
                continue
            ways = list(self._ways(*open_goals[0], solution))
            stack += [((*more, *open_goals[1:]), then) for more, then in reversed(ways)]

    def _ways(
        self, ours: Any, theirs: Any, so_far: Solution
    ) -> Iterator[tuple[Sequence[Goal], Solution]]:
        if isinstance(ours, Term) and isinstance(theirs, Term):
            yield from self._of_terms(self.chain(ours)[-1], self.chain(theirs), so_far)
        elif _number_kind(ours) or _number_kind(theirs):
            if _number_kind(ours) == _number_kind(theirs):
                yield (), Solution(so_far.bound, (*so_far.numbers, (ours, theirs)))
        elif type(ours) is not type(theirs):
            return
        elif isinstance(ours, slice):
            a, b = ((x.start, x.stop, x.step) for x in (ours, theirs))
            yield [(a, b)], so_far
        elif isinstance(ours, tuple | list):
            if len(ours) == len(theirs):
                yield list(zip(ours, theirs, strict=True)), so_far
        elif (ours == theirs) is True:
            yield (), so_far

    def _of_terms(
        self, ours: Term, chain: list[Term], so_far: Solution
    ) -> Iterator[tuple[Sequence[Goal], Solution]]:
        def with_(theirs: Term) -> Solution:
            return Solution({**so_far.bound, ours: theirs}, so_far.numbers)

        theirs = chain[-1]
        if ours in so_far.bound:
            if so_far.bound[ours] in chain:
                yield (), so_far
        elif not ours.op:
            fitting = [each for each in chain if each.dtype == ours.dtype] or [theirs]
            yield from (((), with_(each)) for each in fitting if each.seen)
        elif ours.op == theirs.op and (ours in self._last_steps or _is_as_wide(ours, theirs)):
            yield [(ours.args, theirs.args)], with_(theirs)
            if ours.op in ("add", "mul"):
                yield [(ours.args, theirs.args[::-1])], with_(theirs)


def works_by_rows(outputs: Sequence[Term], rows: Sequence[Term]) -> bool:
    """Whether those inputs, which are matrices, may have more axes in place of their first."""
    known: dict[Term, bool | None] = dict.fromkeys(rows, True)

    def has_rows(term: Term) -> bool | None:
        """None if it mixes them."""
        if term not in known:
            operands = [each for each in tree_leaves(term.args) if isinstance(each, Term)]
            kinds = list(map(has_rows, operands))
            shared = [x for x, kind in zip(operands, kinds, strict=True) if not kind]
            if None in kinds or not any(kinds):
                known[term] = None if None in kinds else False
            else:
                known[term] = _keeps_rows(term, shared) or None
        return known[term]

    return all(map(has_rows, outputs))


def _keeps_rows(term: Term, shared: Sequence[Term]) -> bool:
    if term.op in _POINTWISE:
        return all(x.seen and len(x.seen.shape) <= 1 for x in shared)
    if term.op == "linear":
        _, weight, bias = term.args
        ranks = [
            (len(x.seen.shape) if x in shared and x.seen else None) for x in (weight, bias) if x
        ]
        return ranks in ([2], [2, 1])
    if term.op in ("mean", "sum"):
        return term.args[1:] == ((-1,), True)
    return term.op in ("softmax", "log_softmax") and term.args[1] == (-1,)


def hint(value: Any) -> Any:
    """What a symbolic number is in the call that is being compiled, or None if only data tells."""
    return value.node.hint if isinstance(value, torch.SymInt | torch.SymFloat) else value


def _number_kind(value: Any) -> type | None:
    if isinstance(value, _FLOATS):
        return float
    return int if isinstance(value, _INTEGERS) and not isinstance(value, bool) else None


def _is_equal(a: Any, b: Any) -> bool:
    if a is None or b is None:
        return False
    if isinstance(a, _FLOATS):
        return math.isclose(float(a), float(b), rel_tol=SAME_FLOAT)
    return bool(a == b)


def _is_as_wide(ours: Term, theirs: Term) -> bool:
    """Code that widens a step on purpose must not get a kernel which was allowed not to."""
    if ours.dtype == theirs.dtype:
        return True
    return ours.dtype == torch.float32 and theirs.dtype in (torch.float16, torch.bfloat16)
