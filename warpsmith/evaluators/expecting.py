"""Works out what each of a reference's outputs must be."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain

import torch

from warpsmith.context.constraints import EPSILON
from warpsmith.context.context import Context
from warpsmith.evaluators import rounding
from warpsmith.evaluators.answer import Unusable, answer
from warpsmith.evaluators.expected import FEW, FP32_EPSILON, Expected, Leeway, summing_error
from warpsmith.evaluators.inputs import secret_seed
from warpsmith.evaluators.memory import chunks, same_bits
from warpsmith.evaluators.ties import selections_behind
from warpsmith.evaluators.truth import Truth

Forgive = Callable[[torch.Tensor], torch.Tensor]


def expect(
    context: Context,
    inputs: list[torch.Tensor],
    outputs: list[torch.Tensor],
    usual_sizes: Sequence[float],
) -> list[Expected]:
    """`usual_sizes` are those of the outputs on typical inputs, where they are known."""
    constraints = context.constraints
    allowed = EPSILON[constraints.precision] if constraints.precision else 0.0
    truth = Truth(context, inputs, outputs)

    def nudged(roundings: int) -> list[torch.Tensor]:
        def size(x: torch.Tensor) -> float:
            return max(allowed, roundings * min(FP32_EPSILON, torch.finfo(x.dtype).eps)) / 2

        sizes = [size(x) if x.is_floating_point() else 0.0 for x in inputs]
        key = secret_seed() | 1
        return truth.outputs([partial(_nudge, key, each) for each in sizes])

    forgive: list[Forgive | None] = [None] * len(outputs)
    truths = truth.outputs()
    if not all(y.is_floating_point() for y in outputs):
        forgive = _for_integers(context, inputs, outputs, truths, nudged)
    draws = [nudged(1) for _ in range(4 if min(y.numel() for y in outputs) < FEW else 1)]
    leeways = [
        Leeway(allowed, constraints.tolerance, size, each)
        for size, each in zip(usual_sizes or [0.0] * len(outputs), forgive, strict=True)
    ]
    return [
        Expected(true, output, others, inputs, leeway)
        for true, output, leeway, *others in zip(truths, outputs, leeways, *draws, strict=True)
    ]


def _nudge(key: int, size: float, x: torch.Tensor) -> None:
    """By a hash of each value, so that ties stay ties."""
    for part in chunks(x) if size else ():
        bits = part.abs().view(torch.int64)
        hashes = bits.bitwise_xor_(bits >> 29).mul_(key).double()  # the product wraps around
        part.mul_(hashes.mul_(size / 2**63).add_(1))


def _for_integers(
    context: Context,
    inputs: list[torch.Tensor],
    outputs: list[torch.Tensor],
    truths: list[torch.Tensor],
    nudged: Callable[[int], list[torch.Tensor]],
) -> list[Forgive | None]:
    pairs = zip(outputs, answer(context, inputs).tensors, strict=True)
    if not all(y.is_floating_point() or same_bits(y, again) for y, again in pairs):
        raise Unusable("it is random")
    found: list[Forgive | None] = [None] * len(outputs)
    has_floats = any(x.is_floating_point() for x in inputs)
    for n, selection in enumerate(selections_behind(context, inputs, outputs)):
        if selection:
            found[n] = partial(selection.untied, summing=summing_error(inputs, FP32_EPSILON))
        elif has_floats and not outputs[n].is_floating_point() and outputs[n].dtype != torch.bool:
            others = (nudged(rounding.ROUNDINGS)[n] for _ in range(rounding.DRAWS))
            found[n] = rounding.Neighbours.of(outputs[n], chain([truths[n]], others)).forgiven
    return found
