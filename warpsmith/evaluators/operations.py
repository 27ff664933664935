"""Counts the arithmetic in a reference's products, convolutions and attention."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from warpsmith.context.context import Context
from warpsmith.evaluators.answer import Unusable, answer

Shape = Sequence[int]

_aten = torch.ops.aten
_PLACE_OF_IS_CAUSAL = {
    _aten._scaled_dot_product_flash_attention: 4,
    _aten._scaled_dot_product_flash_attention_for_cpu: 4,
    _aten._scaled_dot_product_efficient_attention: 6,
    _aten._scaled_dot_product_cudnn_attention: 6,
}


def count_operations(context: Context, inputs: Sequence[torch.Tensor]) -> dict[str, int]:
    formulas: dict[Any, Any] = {op: partial(_attention, n) for op, n in _PLACE_OF_IS_CAUSAL.items()}
    formulas[_aten.convolution] = _convolution
    # Not all of PyTorch works under a dispatch mode. What was counted until then is still a floor.
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter, suppress(Unusable):
        answer(context, inputs)
    found: Counter[str] = Counter()
    for op, count in counter.get_flop_counts().get("Global", {}).items():
        kind = "attention" if "attention" in str(op) else "product"
        found["convolution" if "conv" in str(op) else kind] += count
    return dict(+found)


def _convolution(
    x: Shape,
    weight: Shape,
    _bias: object,
    strides: Shape,
    paddings: Shape,
    dilations: Shape,
    transposed: bool,
    *_: object,
    out_shape: Shape,
) -> int:
    """PyTorch's formula counts the padding too, which a transposed convolution crops away."""
    stepped, reached = (x, out_shape) if transposed else (out_shape, x)
    count = 2 * x[0] * weight[0] * weight[1]
    for axis, width in enumerate(weight[2:]):
        stride, padding, dilation = (v[axis % len(v)] for v in (strides, paddings, dilations))
        taps = 0
        for offset in range(-padding, width * dilation - padding, dilation):
            first = max(0, math.ceil(-offset / stride))
            end = min(stepped[2 + axis], math.ceil((reached[2 + axis] - offset) / stride))
            taps += max(0, end - first)
        count *= taps
    return count


def _attention(place_of_is_causal: int, *arguments: Any, **_: object) -> int:
    """PyTorch has no formula for the CPU's, and counts the half that a causal mask hides."""
    (*heads, queries, width), (*_heads, keys, value_width) = arguments[0], arguments[2]
    pairs = queries * keys
    if len(arguments) > place_of_is_causal and arguments[place_of_is_causal]:
        side = min(queries, keys)
        pairs = side * (side + 1) // 2 + (queries - side) * keys
    return int(2 * math.prod(heads) * pairs * (width + value_width))
