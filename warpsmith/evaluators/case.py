"""One draw of inputs, with the outputs that they must give."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from warpsmith.context.constraints import EPSILON
from warpsmith.context.context import Context, label
from warpsmith.context.tensor import Integers, Sizes
from warpsmith.context.text import summary
from warpsmith.evaluators.evaluation import Failure
from warpsmith.evaluators.expected import FEW, FP32_EPSILON, Expected
from warpsmith.evaluators.inputs import SPECIAL, TYPICAL, draw_inputs, has_structure, secret_seed
from warpsmith.evaluators.memory import is_out_of_memory
from warpsmith.evaluators.outputs import shares_memory
from warpsmith.evaluators.truth import InFp64


class Unusable(Exception):
    """The reference itself has no sound answer for these inputs."""


@dataclass(frozen=True)
class Case:
    sizes: Sizes
    family: str
    inputs: list[torch.Tensor]
    seed: int
    """The constant inputs follow from it alone."""
    expected: list[Expected]
    """What the reference returns, and then the inputs that it changes."""
    container: str
    """The type of what it returns: Tensor, tuple, list or NoneType."""
    returns_input: bool
    mutated: tuple[int, ...]
    shiftable: tuple[int, ...]
    """The inputs that stay valid when their values change places."""

    @property
    def occasion(self) -> str:
        return f"On {self.family} inputs at {label(self.sizes)}"

    def check(self, outputs: Sequence[torch.Tensor]) -> float:
        """The largest error as a share of the tolerance. Raises Failure when that is over 1."""
        shares = []
        returned = len(self.expected) - len(self.mutated)
        names = [f"output {n}" for n in range(returned)] + [f"input {n}" for n in self.mutated]
        for name, output, expected in zip(names, outputs, self.expected, strict=True):
            try:
                shares.append(expected.check(output))
            except Failure as failure:
                which = "" if names == ["output 0"] else f", in {name}"
                raise failure.during(self.occasion + which) from None
        return max(shares)


@dataclass(frozen=True)
class Answer:
    tensors: list[torch.Tensor]
    container: str
    returns_input: bool


def draw_case(
    context: Context, sizes: Sizes, family: str, generator: torch.Generator, seed: int | None = None
) -> Case:
    seed = secret_seed() if seed is None else seed
    try:
        inputs = draw_inputs(context, sizes, family, generator, seed)
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        raise Unusable(f"its inputs cannot be drawn as declared ({error})") from error
    return solve(context, sizes, family, inputs, generator, seed)


@torch.no_grad()
def answer(context: Context, inputs: Sequence[torch.Tensor], in_fp64: bool = False) -> Answer:
    """What the reference makes of copies of the inputs."""
    copies = [
        x.to(torch.float64 if in_fp64 and x.is_floating_point() else x.dtype, copy=True)
        for x in inputs
    ]
    try:
        with InFp64() if in_fp64 else nullcontext():
            result = context.reference(*copies)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise Unusable(f"it raises {summary(error)}") from error
    mutated = _mutated(context)
    for position, name in enumerate(() if in_fp64 else context.inputs):
        if position not in mutated and not same_bits(copies[position], inputs[position]):
            raise Unusable(f'it changes its input {name}. Add Constraints(mutates=("{name}",))')
    outputs = [] if result is None and mutated else as_tensors(result)
    tensors = outputs + [copies[position] for position in mutated]
    return Answer(tensors, type(result).__name__, shares_memory(outputs, copies))


def solve(
    context: Context,
    sizes: Sizes,
    family: str,
    inputs: list[torch.Tensor],
    generator: torch.Generator,
    seed: int,
) -> Case:
    constraints = context.constraints
    allowed = EPSILON[constraints.precision] if constraints.precision else 0.0

    def nudge(x: torch.Tensor) -> torch.Tensor:
        if not x.is_floating_point():
            return x
        noise = torch.empty_like(x, dtype=torch.float64)
        half = max(allowed, min(FP32_EPSILON, torch.finfo(x.dtype).eps)) / 2
        return noise.uniform_(1 - half, 1 + half, generator=generator).mul_(x.double())

    given = answer(context, inputs)
    outputs = given.tensors
    if family not in (TYPICAL, SPECIAL) and any(y.isnan().any() for y in outputs):
        raise Unusable("these values are outside its domain")
    truths = answer(context, inputs, in_fp64=True).tensors
    draws = 4 if min(output.numel() for output in outputs) < FEW else 1
    nudged = [answer(context, [*map(nudge, inputs)], in_fp64=True).tensors for _ in range(draws)]
    if any([y.shape for y in each] != [y.shape for y in outputs] for each in (truths, *nudged)):
        raise Unusable("the shape of its output depends on rounding")
    expected = [
        Expected(true, output, others, inputs, allowed, constraints.tolerance)
        for true, output, *others in zip(truths, outputs, *nudged, strict=True)
    ]
    if not all(each.is_well_conditioned for each in expected):
        cause = "is random, overflows or is unstable"
        cause = "misses the tolerance" if constraints.tolerance else cause
        raise Unusable(f"it disagrees with itself in fp64: it {cause}")
    shiftable = tuple(
        position
        for position, tensor in enumerate(context.inputs.values())
        if not (tensor.constant or isinstance(tensor.values, Integers))
        and not (context.makes_inputs and has_structure(inputs[position]))
    )
    return Case(
        sizes,
        family,
        inputs,
        seed,
        expected,
        given.container,
        given.returns_input,
        _mutated(context),
        shiftable,
    )


def _mutated(context: Context) -> tuple[int, ...]:
    return tuple(n for n, name in enumerate(context.inputs) if name in context.constraints.mutates)


def as_tensors(result: Any) -> list[torch.Tensor]:
    outputs = list(result) if type(result) in (tuple, list) else [result]
    if not outputs or not all(type(output) is torch.Tensor for output in outputs):
        raise Unusable(
            f"it returns a {type(result).__name__}. Return a tensor, or a plain tuple of tensors"
        )
    return outputs


def same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    return torch.equal(*(x.contiguous().view(-1).view(torch.uint8) for x in (a, b)))
