"""Calls a definition's reference on tensors without data, to see what it returns and changes."""

import ast
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Any

import torch

from warpsmith.context.context import label
from warpsmith.context.flashinfer.rows import Row
from warpsmith.context.flashinfer.specification import Specification
from warpsmith.context.reference import imported_packages
from warpsmith.context.source import ContextSource
from warpsmith.errors import BrokenContext


def try_reference(
    source: ContextSource,
    specification: Specification,
    row: Row,
    recorded: Mapping[str, torch.Tensor],
) -> tuple[str, ...]:
    """The inputs that it changes. One that needs their values is left to the judge."""
    if "triton" in imported_packages(ast.parse(source.reference)):
        return ()  # its kernels would be launched on null pointers
    context = source.load()
    inputs = {
        name: torch.empty(tensor.shape(row.sizes), dtype=tensor.dtype, device="meta")
        for name, tensor in context.inputs.items()
    }
    inputs |= {name: x.clone() for name, x in recorded.items() if not x.is_floating_point()}
    inputs |= {name: torch.tensor(x) for name, x in row.scalars.items() if name in inputs}
    try:
        with redirect_stdout(sys.stderr):
            result = context.reference(*inputs.values())
    except Exception:
        result = None
    if result is not None and (fault := unlike_declared(result, specification, row)):
        raise BrokenContext(f"{source.filename}: {fault}. Correct the one that is wrong.")
    return tuple(name for name, x in inputs.items() if x._version)


def unlike_declared(result: Any, specification: Specification, row: Row) -> str | None:
    outputs, declared = result if isinstance(result, tuple) else (result,), specification.outputs
    if len(outputs) != len(declared):
        return f"outputs: it lists {len(declared)}, but the reference returns {len(outputs)}"
    for y, (name, operand) in zip(outputs, declared.items(), strict=True):
        wanted = f"{operand.dtype} {list(operand.shape_at(row.sizes))}"
        given = f"{y.dtype} {list(y.shape)}" if isinstance(y, torch.Tensor) else repr(y)
        if given != wanted:
            sizes = label({axis: row.sizes[axis] for axis in specification.variables})
            return f"outputs.{name}: at {sizes} it is {wanted}, but the reference returns {given}"
    return None
