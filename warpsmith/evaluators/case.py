"""One draw of inputs, with the outputs that they must give."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch

from warpsmith.context.axes import Sizes
from warpsmith.context.constraints import Objective
from warpsmith.context.context import Context, label
from warpsmith.context.layout import Layout
from warpsmith.context.tensor import dtype_name
from warpsmith.evaluators.answer import Unusable, answer
from warpsmith.evaluators.binding import Binding, Slot, Variation
from warpsmith.evaluators.evaluation import during
from warpsmith.evaluators.expected import Expected
from warpsmith.evaluators.expecting import expect
from warpsmith.evaluators.inputs import SPECIAL, TYPICAL, draw_inputs, secret_seed, variation_of
from warpsmith.evaluators.memory import are_large, is_out_of_memory

ALIGNMENT = 512  # what torch's CUDA allocator gives


@dataclass(frozen=True)
class Case:
    sizes: Sizes
    family: str
    inputs: list[torch.Tensor]
    """Contiguous here. The candidate gets them in `layouts`."""
    seed: int
    """The constant inputs follow from it alone."""
    expected: list[Expected]
    """What the reference returns, and then the inputs that it changes."""
    container: str
    """The type of what it returns: Tensor, tuple, list or NoneType."""
    returns_input: tuple[bool, ...]
    """For each tensor that it returns, as is `contiguous`."""
    contiguous: tuple[bool, ...]
    mutated: tuple[int, ...]
    variations: tuple[Variation, ...]
    objective: Objective
    is_large: bool
    """Whether the device has room for only one sandbox's buffers at a time."""
    layouts: dict[str, Layout]
    ragged: bool = False

    @property
    def occasion(self) -> str:
        strided = [f"{name} {each}" for name, each in self.layouts.items() if each != "contiguous"]
        return f"On {self.family} inputs at {', '.join([label(self.sizes), *strided])}"

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [*self.inputs, *(each.truth for each in self.expected)]

    @property
    def elements(self) -> int:
        """Of its largest input or output."""
        return max(x.numel() for x in self.tensors)

    def constants(self, context: Context) -> dict[str, torch.Tensor]:
        declared = zip(context.inputs.items(), self.inputs, strict=True)
        return {name: x for (name, tensor), x in declared if tensor.constant}

    def binding(self) -> Binding:
        slots, end = [], 0
        tensors: list[torch.Tensor | Expected] = [*self.inputs, *self.expected]
        layouts = iter(self.layouts.values())
        for x in tensors:
            layout = next(layouts, "contiguous")
            dtype = dtype_name(x.dtype)
            slots.append(
                Slot(shape=x.shape, dtype=dtype, layout=layout, ragged=self.ragged, offset=end)
            )
            end += (x.shape.numel() * x.dtype.itemsize // ALIGNMENT + 1) * ALIGNMENT
        return Binding(
            inputs=tuple(slots[: len(self.inputs)]),
            outputs=tuple(slots[len(self.inputs) :]),
            arena_bytes=end,
            seed=self.seed,
            container=self.container,
            returns_input=self.returns_input,
            contiguous=self.contiguous,
            mutated=self.mutated,
            variations=self.variations,
            objective=self.objective,
        )

    def check(self, outputs: Sequence[torch.Tensor]) -> float:
        """The largest error as a share of the tolerance. Raises Failure when that is over 1."""
        shares = []
        returned = len(self.expected) - len(self.mutated)
        names = [f"output {n}" for n in range(returned)] + [f"input {n}" for n in self.mutated]
        for name, output, expected in zip(names, outputs, self.expected, strict=True):
            with during(self.occasion + ("" if names == ["output 0"] else f", in {name}")):
                shares.append(expected.check(output))
        return max(shares)


def draw_case(
    context: Context,
    sizes: Sizes,
    family: str,
    generator: torch.Generator,
    like: Case | None = None,
    layouts: dict[str, Layout] | None = None,
    usual_sizes: Sequence[float] = (),
) -> Case:
    """It shares the constant inputs of `like`."""
    seed = like.seed if like else secret_seed()
    try:
        constants = like.constants(context) if like else seed
        inputs = draw_inputs(context, sizes, family, generator, constants)
    except (RuntimeError, ValueError) as error:
        if is_out_of_memory(error):
            raise
        raise Unusable(f"its inputs cannot be drawn as declared ({error})") from error
    for n, layout in enumerate((layouts or {}).values()):
        if layout == "broadcast":
            inputs[n] = inputs[n][:1].expand_as(inputs[n]).contiguous()
    return solve(context, sizes, family, inputs, seed, layouts, usual_sizes)


def solve(
    context: Context,
    sizes: Sizes,
    family: str,
    inputs: list[torch.Tensor],
    seed: int,
    layouts: dict[str, Layout] | None = None,
    usual_sizes: Sequence[float] = (),
) -> Case:
    given = answer(context, inputs, layouts)
    if family not in (TYPICAL, SPECIAL) and any(y.isnan().any() for y in given.tensors):
        raise Unusable("these values are outside its domain")
    expected = expect(context, inputs, given.tensors, usual_sizes)
    if not all(each.is_well_conditioned for each in expected):
        cause = "is random, overflows or is unstable"
        cause = "misses the tolerance" if context.constraints.tolerance else cause
        raise Unusable(f"it disagrees with itself in fp64: it {cause}")
    return Case(
        sizes=sizes,
        family=family,
        inputs=inputs,
        seed=seed,
        expected=expected,
        container=given.container,
        returns_input=given.returns_input,
        contiguous=given.contiguous,
        mutated=context.mutated,
        variations=tuple(map(partial(variation_of, context), context.inputs.values(), inputs)),
        objective=context.constraints.objective,
        is_large=are_large([*inputs, *given.tensors]),
        layouts=layouts or context.timed_layouts,
    )
