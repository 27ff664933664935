"""Calls a definition's reference without its large tensors, to see what it returns and changes."""

import ast
import math
import sys
from contextlib import redirect_stdout, suppress
from typing import Any

import torch

from warpsmith.context.axes import Sizes
from warpsmith.context.context import Context, label
from warpsmith.context.flashinfer.hollow import Hollow
from warpsmith.context.flashinfer.specification import Specification
from warpsmith.context.reference import imported_packages
from warpsmith.context.seeding import seeded_on
from warpsmith.context.source import ContextSource
from warpsmith.errors import BrokenContext

SMALL = 1 << 14  # elements; enough for the routing of a few tokens, and quick in any op
MOST_MADE = 1 << 26  # elements of the inputs, up to which a harness may make them here
MOST_OPERATIONS = 5000  # about a second


def try_reference(
    source: ContextSource, specification: Specification, sizes: Sizes
) -> tuple[str, ...]:
    """The inputs that it changes. Whatever it raises is left to the judge, who has all values."""
    if uses_triton(source):
        return ()
    context, inputs, result = source.load(), {}, None
    with suppress(Exception), redirect_stdout(sys.stderr):
        inputs = hollow_inputs(context, sizes)
        before = {name: x._version for name, x in inputs.items()}
        with Hollow(MOST_OPERATIONS):
            result = context.reference(*inputs.values())
    if result is not None and (fault := unlike_declared(result, specification, sizes)):
        raise BrokenContext(f"{source.filename}: {fault}. Correct the one that is wrong.")
    return tuple(name for name, x in inputs.items() if x._version != before[name])


def uses_triton(source: ContextSource) -> bool:
    """Its kernels would be launched on null pointers."""
    return "triton" in imported_packages(ast.parse(source.reference))


def hollow_inputs(context: Context, sizes: Sizes, small: float = SMALL) -> dict[str, torch.Tensor]:
    """Only the small ones and the harness's integers have values."""
    sizes = {axis: sizes[axis] for axis in context.axes}
    shapes = {name: tensor.shape(sizes) for name, tensor in context.inputs.items()}
    made, inputs = {}, {}
    with seeded_on(torch.device("cpu"), 0):
        if make := context.harness.make_inputs:
            is_large = sum(map(math.prod, shapes.values())) > MOST_MADE
            with torch.device("meta" if is_large else "cpu"):
                made = make(sizes, True)
        for name, tensor in context.inputs.items():
            is_small = math.prod(shapes[name]) <= small
            if (x := made.get(name)) is None:
                x = torch.empty(shapes[name], device="cpu" if is_small else "meta")
                tensor.values.fill(x, sizes, torch.default_generator)
            is_kept = is_small or not x.is_floating_point()
            inputs[name] = x.to(x.device if is_kept else "meta", tensor.dtype)
    return inputs


def unlike_declared(result: Any, specification: Specification, sizes: Sizes) -> str | None:
    outputs, declared = result if isinstance(result, tuple) else (result,), specification.outputs
    if len(outputs) != len(declared):
        return f"outputs: it lists {len(declared)}, but the reference returns {len(outputs)}"
    for y, (name, operand) in zip(outputs, declared.items(), strict=True):
        wanted = f"{operand.dtype} {list(operand.shape_at(sizes))}"
        given = f"{y.dtype} {list(y.shape)}" if isinstance(y, torch.Tensor) else repr(y)
        if given != wanted:
            where = label({axis: sizes[axis] for axis in specification.variables})
            return f"outputs.{name}: at {where} it is {wanted}, but the reference returns {given}"
    return None
