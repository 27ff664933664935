"""What a "random" input holds. SOL-ExecBench tells that from its name and its description."""

import re
from typing import NamedTuple

import torch

from warpsmith.context.definition import Format
from warpsmith.context.flashinfer.rows import Row
from warpsmith.context.flashinfer.specification import Operand, Specification
from warpsmith.context.tensor import Integers, Normal, Uniform, Values

Shape = tuple[int, ...]


class Structure(NamedTuple):
    """Of an input whose elements are not independent."""

    description: str
    expression: str
    """It draws one of `shape`, in the context's harness."""


# It gives norms ones and zeros, which a kernel could ignore. Ours vary around those.
_BY_NAME: dict[str, Values] = {
    r".*norm\d*_weight": Normal(1.0, 0.25),
    r".*norm\d*_bias": Normal(0.0, 0.25),
    r"(x|text|aspect_ratio|drop|attention)_mask": Integers(0, 2),
    r"(cos|sin)(_cached)?|rope_(cos|sin)": Uniform(-1.0, 1.0),
    r"(.*_)?(rstd|std|var|variance)\d*": Uniform(0.1, 3.0),
    "A": Uniform(-1.0, -0.001),
    "A_log": Uniform(-5.0, -1.0),
    "g": Uniform(-5.0, 0.0),
}
_BINARY = re.compile(r"binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked", re.IGNORECASE)
_MATRIX = re.compile(r"(weight|.*_(weights?|projs?|weight_matrix))\d*")
_PROBABILITIES = ("attn_weights", "attention_weights", "routing_weights")


def values_of(name: str, operand: Operand, shape: Shape, format: Format) -> Values:
    if operand.dtype == torch.bool:
        return Integers(0, 2)
    if not operand.dtype.is_floating_point:
        limits = torch.iinfo(operand.dtype)
        return Integers(max(limits.min, -1024), min(limits.max + 1, 1024))
    if operand.dtype.itemsize == 1:  # both formats keep fp8 within 2
        return Uniform(-2.0, 2.0)
    if format != "SOL-ExecBench" or operand.shape is None or _structure(name, operand, shape):
        return Normal()
    if name.endswith("_mask") and _BINARY.search(operand.description or ""):
        return Integers(0, 2)
    if len(shape) > 1 and _MATRIX.fullmatch(name) and not _by_name(name):
        return Normal(0.0, shape[-1] ** -0.5)
    return _by_name(name) or Normal()


def structures_in(specification: Specification, format: Format, row: Row) -> dict[str, Structure]:
    given = row.names("safetensors") + row.names("custom")
    return {
        name: structure
        for name, operand in specification.inputs.items()
        if format == "SOL-ExecBench" and name not in given
        if (structure := _structure(name, operand, operand.shape_at(row.sizes)))
    }


def _structure(name: str, operand: Operand, shape: Shape) -> Structure | None:
    dtype = operand.dtype
    if not (operand.shape and dtype.is_floating_point and dtype.itemsize > 1):
        return None
    words = (operand.description or "").lower()
    is_causal = "attention mask" in words and "causal" in words
    is_square = len(shape) > 1 and shape[-1] == shape[-2]
    if is_square and (is_causal or name in ("attention_mask", "causal_mask")):
        mask = f"_torch.full(shape, {torch.finfo(dtype).min!r}, dtype=_{dtype}).triu(1)"
        return Structure("a causal mask", mask)
    if name == "A_cumsum":
        return Structure("a falling sum", "(-0.1 * _torch.rand(shape)).cumsum(-1)")
    is_softmax = name in _PROBABILITIES or ("softmax" in words and "output" in words)
    if is_softmax and not _by_name(name):
        return Structure("rows that sum to 1", "_torch.randn(shape).softmax(-1)")
    return None


def _by_name(name: str) -> Values | None:
    return next((x for pattern, x in _BY_NAME.items() if re.fullmatch(pattern, name)), None)
