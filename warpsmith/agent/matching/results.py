"""Finds a target's outputs among those of a kernel, as expressions in Python."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from warpsmith.agent.matching.probe import Inputs, agree
from warpsmith.agent.matching.views import SWAP_HEADS, evaluated


class Result(NamedTuple):
    position: int
    """Among the kernel's outputs."""
    calls: str
    """What follows its name in the adapter."""

    def of(self, outputs: Sequence[torch.Tensor], inputs: Inputs) -> torch.Tensor:
        name = "_".join((*inputs, "output"))  # longer than any input's
        value: torch.Tensor = evaluated(name + self.calls, {**inputs, name: outputs[self.position]})
        return value


def results_in(
    found: Sequence[torch.Tensor], wanted: Sequence[torch.Tensor], inputs: Inputs
) -> list[Result] | None:
    """One for each that is wanted. The kernel may compute more."""
    results: list[Result] = []
    for goal in wanted:
        options = (
            Result(position, calls)
            for position, y in enumerate(found)
            if y.numel() == goal.numel() and all(position != each.position for each in results)
            for calls in _reshapings(y.shape, goal.shape, inputs)
        )
        if not (result := next((r for r in options if agree(r.of(found, inputs), goal)), None)):
            return None
        results.append(result)
    return results


def _reshapings(shape: Sequence[int], goal: Sequence[int], inputs: Inputs) -> Iterator[str]:
    def reshape(old: Sequence[int], new: Sequence[int]) -> str:
        return "" if tuple(old) == tuple(new) else f".reshape({_spelled(new, inputs)})"

    yield reshape(shape, goal)
    if len(goal) > 2:
        yield reshape(shape, _swapped(goal)) + SWAP_HEADS
    if len(shape) > 2:
        yield SWAP_HEADS + reshape(_swapped(shape), goal)


def _swapped(shape: Sequence[int]) -> tuple[int, ...]:
    return (*shape[:-3], shape[-2], shape[-3], shape[-1])


def _spelled(shape: Sequence[int], inputs: Inputs) -> str:
    """In terms of the inputs, whose axes have sizes of their own, so that it holds at any size."""
    if same := [name for name, x in inputs.items() if x.shape == tuple(shape)]:
        return f"{same[0]}.shape"
    known = {1: "1"}
    for name, x in sorted(inputs.items(), key=lambda each: -each[1].ndim):
        for axis, size in enumerate(x.shape):
            known.setdefault(size, f"{name}.size({axis})")
    words = [known.get(size, str(size)) for size in shape]
    if unknown := [n for n, size in enumerate(shape) if size not in known]:
        # Named axes are odd primes here, so a product of them is the least round.
        words[max(unknown, key=lambda n: shape[n] // (shape[n] & -shape[n]))] = "-1"
    return ", ".join(words) or "()"
