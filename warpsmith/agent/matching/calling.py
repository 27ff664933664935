"""Calls a reference on a miniature's inputs: on the CPU, and in fp32 if need be."""

import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from warpsmith.agent.matching.epsilon import Swap, is_epsilon
from warpsmith.agent.matching.miniature import Shrunk, resized
from warpsmith.context.context import Context
from warpsmith.evaluators.answer import Answer, answer_in_place
from warpsmith.evaluators.placing import placed

NARROW = (torch.float16, torch.bfloat16)
LARGEST_PRODUCT = 1 << 22  # elements; small inputs in the wrong roles can ask for gigabytes
_COLUMNS_OF_PRODUCTS = {  # the axis of the second operand
    **dict.fromkeys(("matmul", "__matmul__", "mm", "bmm"), -1),
    **dict.fromkeys(("linear", "scaled_dot_product_attention"), -2),
}
_TAKE_A_SHAPE = ("view", "reshape", "expand", "rms_norm", "layer_norm")
_GPU = re.compile(r"cuda(:\d+)?")


class InMiniature(TorchFunctionMode):
    """Shrinks the shapes that a reference spells out, and keeps it off a GPU, which may be timing.

    A dispatch mode would first spend seconds on importing Dynamo.
    """

    def __init__(self, shrunk: Shrunk) -> None:
        super().__init__()
        self._shrunk = shrunk

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name == "cuda":
            return args[0]
        args, named = tree_map(self._changed, (args, kwargs or {}))
        if name in _TAKE_A_SHAPE and len(args) > 1:
            if type(args[1]) in (tuple, list):
                args = (args[0], resized(args[1], self._shrunk), *args[2:])
            elif isinstance(args[1], int):
                args = (args[0], *resized(args[1:], self._shrunk))
        if name in _COLUMNS_OF_PRODUCTS and len(args) > 1 and args[1].ndim > 1:
            rows, columns = args[0].shape[:-1].numel(), args[1].size(_COLUMNS_OF_PRODUCTS[name])
            if rows * columns > LARGEST_PRODUCT:
                raise ValueError("the product is too large to try")
        return func(*args, **named)

    def _changed(self, value: Any) -> Any:
        is_gpu = isinstance(value, str | torch.device) and _GPU.fullmatch(str(value))
        return "cpu" if is_gpu else value


class InFp32(InMiniature):
    """Widens the casts inside, so that a look-alike cannot hide in the rounding of bf16.

    It notes each epsilon that reaches an op, and can replace one.
    """

    def __init__(self, shrunk: Shrunk, swap: Swap | None = None) -> None:
        super().__init__(shrunk)
        self.epsilons: list[float] = []
        self._swap = swap

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        narrows = func in (torch.Tensor.half, torch.Tensor.bfloat16)
        return super().__torch_function__(
            torch.Tensor.float if narrows else func, types, args, kwargs
        )

    def _changed(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.float() if value.dtype in NARROW else value
        if isinstance(value, torch.dtype):
            return torch.float32 if value in NARROW else value
        if is_epsilon(value):
            if value not in self.epsilons:
                self.epsilons.append(value)
            if self._swap and value == self._swap.old:
                return self._swap.new
        return super()._changed(value)


def call(context: Context, inputs: Sequence[torch.Tensor], mode: InMiniature) -> Answer:
    """On copies in the layouts that it declares, but for weights that already lie so."""
    copies = [
        x
        if tensor.constant and tensor.layouts[0] == "contiguous" and x.is_contiguous()
        else placed(x, tensor.layouts[0])
        for x, tensor in zip(inputs, context.inputs.values(), strict=True)
    ]
    try:
        with redirect_stdout(sys.stderr):  # standard output may be promised to --json
            return answer_in_place(context, copies, mode)
    finally:
        context.forget_weights()
