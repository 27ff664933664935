"""What a "random" input holds. SOL-ExecBench tells that from its name and its description."""

import re
from collections.abc import Callable

import torch

from warpsmith.context.definition import Format
from warpsmith.context.flashinfer.specification import Operand
from warpsmith.context.tensor import Integers, Normal, Uniform, Values

Shape = tuple[int, ...]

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
    if format != "SOL-ExecBench" or operand.shape is None:
        return Normal()
    if structure := structure_of(name, operand, shape):
        return _STRUCTURES[structure][1]
    if name.endswith("_mask") and _BINARY.search(operand.description or ""):
        return Integers(0, 2)
    if len(shape) > 1 and _MATRIX.fullmatch(name) and not _by_name(name):
        return Normal(0.0, shape[-1] ** -0.5)
    return _by_name(name) or Normal()


def structure_of(name: str, operand: Operand, shape: Shape) -> str | None:
    """For an input of SOL-ExecBench whose elements are not independent."""
    if not (operand.shape and operand.dtype.is_floating_point and operand.dtype.itemsize > 1):
        return None
    words = (operand.description or "").lower()
    is_causal = "attention mask" in words and "causal" in words
    is_square = len(shape) > 1 and shape[-1] == shape[-2]
    if is_square and (is_causal or name in ("attention_mask", "causal_mask")):
        return "a causal mask"
    if name == "A_cumsum":
        return "a falling sum"
    is_softmax = name in _PROBABILITIES or ("softmax" in words and "output" in words)
    return "rows that sum to 1" if is_softmax and not _by_name(name) else None


def draw(structure: str, shape: Shape, dtype: torch.dtype) -> torch.Tensor:
    return _STRUCTURES[structure][0](shape, dtype)


def _by_name(name: str) -> Values | None:
    return next((x for pattern, x in _BY_NAME.items() if re.fullmatch(pattern, name)), None)


def _causal_mask(shape: Shape, dtype: torch.dtype) -> torch.Tensor:
    return torch.full(shape, torch.finfo(dtype).min, dtype=dtype).triu(1)


_STRUCTURES: dict[str, tuple[Callable[[Shape, torch.dtype], torch.Tensor], Values]] = {
    "a causal mask": (_causal_mask, Normal()),
    "a falling sum": (lambda shape, _: (-0.1 * torch.rand(shape)).cumsum(-1), Normal()),
    "rows that sum to 1": (lambda shape, _: torch.randn(shape).softmax(-1), Uniform(0.0, 1.0)),
}
