"""Works out what each of a reference's outputs must be."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain

import torch

from warpsmith.context.constraints import EPSILON
from warpsmith.context.context import Context
from warpsmith.context.tensor import Integers, Tensor
from warpsmith.evaluators import rounding
from warpsmith.evaluators.answer import Unusable, answer, required
from warpsmith.evaluators.expected import FEW, FP32_EPSILON, Expected, Leeway, summing_error
from warpsmith.evaluators.inputs import secret_seed
from warpsmith.evaluators.memory import chunks, same_bits
from warpsmith.evaluators.ties import selections_behind
from warpsmith.evaluators.truth import Truth

# Where a few elements amplify a rounding, as the two highest logits do, one draw may miss by luck.
TOUCHY_DRAWS, QUICK_ELEMENTS = 10, 1 << 22
LARGEST_ROUND = 256  # beyond it, every bf16 value is a whole number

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

    def nudged(roundings: int, key: int) -> list[torch.Tensor]:
        def size(x: torch.Tensor, tensor: Tensor) -> float:
            if isinstance(tensor.values, Integers):
                return 0.0
            return max(allowed, roundings * min(FP32_EPSILON, torch.finfo(x.dtype).eps)) / 2

        declared = zip(inputs, context.inputs.values(), strict=True)
        return truth.outputs([partial(_nudge, key, size(x, t), t.special) for x, t in declared])

    forgive: list[Forgive | None] = [None] * len(outputs)
    truths = truth.outputs()
    if context.harness.nearest:
        if len(outputs) > 1 or not outputs[0].is_floating_point():
            raise Unusable("a harness can have `nearest` only for one floating-point output")
        forgive = [partial(_recentred, context.harness.nearest, inputs, truths[0])]
    elif not all(y.is_floating_point() for y in outputs):
        forgive = _for_integers(context, inputs, outputs, truths, nudged)
    leeways = [
        Leeway(allowed, constraints.tolerance, size, each)
        for size, each in zip(usual_sizes or [0.0] * len(outputs), forgive, strict=True)
    ]

    def expected(draws: int) -> list[Expected]:
        moved = (nudged(1, key) for key in _keys(draws))
        each_output = zip(truths, outputs, leeways, *moved, strict=True)
        return [
            Expected(true, y, others, inputs, leeway) for true, y, leeway, *others in each_output
        ]

    found = expected(4 if min(y.numel() for y in outputs) < FEW else 1)
    is_touchy = any(each.is_touchy and each.is_well_conditioned for each in found)
    if is_touchy and sum(x.numel() for x in (*inputs, *outputs)) <= QUICK_ELEMENTS:
        return expected(TOUCHY_DRAWS)
    return found


def _recentred(
    nearest: Callable[..., torch.Tensor],
    inputs: list[torch.Tensor],
    truth: torch.Tensor,
    output: torch.Tensor,
) -> torch.Tensor:
    """As far from the truth as the output is from the right answer that is nearest to it."""
    wide = [x.double() if x.is_floating_point() else x for x in (output, *inputs)]
    with required("nearest"):
        right = nearest(*wide)
        return wide[0].where(right == truth, wide[0] - right + truth)


def _keys(count: int) -> list[int]:
    return [secret_seed() | 1 for _ in range(count)]


def _nudge(key: int, size: float, special: Sequence[float], x: torch.Tensor) -> None:
    """By a hash of each value, so that ties stay ties. The negated key nudges the other way.

    Special values and small round ones stay put, since a reference may compare with them.
    """
    for part in chunks(x) if size else ():
        magnitude = part.abs()
        is_exact = (magnitude <= LARGEST_ROUND) & ((2 * magnitude).frac_() == 0)
        for value in special:
            is_exact |= part.float() == value
        bits = magnitude.view(torch.int64)
        hashes = bits.bitwise_xor_(bits >> 29).mul_(key).double()  # the product wraps around
        part.mul_(hashes.masked_fill_(is_exact, 0).mul_(size / 2**63).add_(1))


def _for_integers(
    context: Context,
    inputs: list[torch.Tensor],
    outputs: list[torch.Tensor],
    truths: list[torch.Tensor],
    nudged: Callable[[int, int], list[torch.Tensor]],
) -> list[Forgive | None]:
    pairs = zip(outputs, answer(context, inputs).tensors, strict=True)
    if not all(y.is_floating_point() or same_bits(y, again) for y, again in pairs):
        raise Unusable("it is random")
    found: list[Forgive | None] = [None] * len(outputs)
    has_floats = any(x.is_floating_point() for x in inputs)
    for n, selection in enumerate(selections_behind(context, inputs, outputs)):
        if selection:
            found[n] = partial(selection.untied, summing=summing_error(inputs, FP32_EPSILON))
        elif has_floats and not outputs[n].is_floating_point():
            keys = (sign * key for key in _keys(rounding.DRAWS) for sign in (1, -1))
            others = (nudged(rounding.ROUNDINGS, key)[n] for key in keys)
            found[n] = rounding.Neighbours.of(outputs[n], chain([truths[n]], others)).forgiven
    return found
