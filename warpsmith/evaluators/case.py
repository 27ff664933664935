"""One draw of inputs, with the outputs that they must give."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from warpsmith.context.context import Context, label
from warpsmith.context.tensor import Sizes
from warpsmith.context.text import summary
from warpsmith.evaluators.evaluation import Failure
from warpsmith.evaluators.expected import FEW, FP32_EPSILON, Expected
from warpsmith.evaluators.inputs import draw_inputs
from warpsmith.evaluators.memory import is_out_of_memory
from warpsmith.evaluators.truth import in_fp64


class Unusable(Exception):
    """The reference itself has no sound answer for these inputs."""


@dataclass(frozen=True)
class Case:
    sizes: Sizes
    family: str
    inputs: list[torch.Tensor]
    expected: list[Expected]
    container: str
    """What the reference returns: Tensor, tuple or list."""

    @property
    def occasion(self) -> str:
        return f"On {self.family} inputs at {label(self.sizes)}"

    def check(self, outputs: Sequence[torch.Tensor]) -> float:
        """The largest error as a share of the tolerance. Raises Failure when that is over 1."""
        shares = []
        for number, (output, expected) in enumerate(zip(outputs, self.expected, strict=True)):
            try:
                shares.append(expected.check(output))
            except Failure as failure:
                which = f", in output {number}" if len(outputs) > 1 else ""
                raise failure.during(self.occasion + which) from None
        return max(shares)


def draw_case(context: Context, sizes: Sizes, family: str, generator: torch.Generator) -> Case:
    try:
        inputs = draw_inputs(context, sizes, family, generator)
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        raise Unusable(f"its inputs cannot be drawn as declared ({error})") from error
    return solve(context, sizes, family, inputs, generator)


@torch.no_grad()
def solve(
    context: Context,
    sizes: Sizes,
    family: str,
    inputs: list[torch.Tensor],
    generator: torch.Generator,
) -> Case:
    def truth(values: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return as_tensors(in_fp64(context.reference, values))

    def nudge(x: torch.Tensor) -> torch.Tensor:
        if not x.is_floating_point():
            return x
        noise = torch.empty_like(x, dtype=torch.float64)
        half = min(FP32_EPSILON, torch.finfo(x.dtype).eps) / 2
        return noise.uniform_(1 - half, 1 + half, generator=generator).mul_(x.double())

    try:
        copies = [x.clone() for x in inputs]
        result = context.reference(*copies)
        outputs = as_tensors(result)
        if not all(map(same_bits, copies, inputs)):
            raise Unusable("it changes its inputs, which is not supported. Work on a clone")
        del copies
        truths = truth(inputs)
        draws = 4 if min(output.numel() for output in outputs) < FEW else 1
        nudged = [truth([nudge(x) for x in inputs]) for _ in range(draws)]
    except Exception as error:
        if isinstance(error, Unusable) or is_out_of_memory(error):
            raise
        raise Unusable(f"it raises {summary(error)}") from error
    if [t.shape for t in truths] != [output.shape for output in outputs]:
        raise Unusable("the shape of its output depends on rounding")
    expected = [
        Expected(true, output, others, inputs)
        for true, output, *others in zip(truths, outputs, *nudged, strict=True)
    ]
    if not all(each.is_well_conditioned for each in expected):
        raise Unusable("it disagrees with itself in fp64: it is random, overflows or is unstable")
    return Case(sizes, family, inputs, expected, container_of(result))


def container_of(result: Any) -> str:
    return {torch.Tensor: "Tensor", list: "list"}.get(type(result), "tuple")


def as_tensors(result: Any) -> list[torch.Tensor]:
    outputs = list(result) if type(result) in (tuple, list) else [result]
    if not outputs or not all(type(output) is torch.Tensor for output in outputs):
        raise Unusable(
            f"it returns a {type(result).__name__}. Return a tensor, or a plain tuple of tensors"
        )
    return outputs


def same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    return torch.equal(a.reshape(-1).view(torch.uint8), b.reshape(-1).view(torch.uint8))
