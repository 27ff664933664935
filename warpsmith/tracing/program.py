"""Recorded calls as straight-line source, with a hole for each input and each whole number."""

import math
import numbers
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import torch

from warpsmith.tracing.recorder import Call, Seen

_HOLE = re.compile("\0([in])(\\d+)\0")  # repr() never writes a NUL
_OPERATORS = {
    **dict.fromkeys(("add", "__add__"), "+"),
    **dict.fromkeys(("sub", "__sub__"), "-"),
    **dict.fromkeys(("mul", "__mul__"), "*"),
    **dict.fromkeys(("div", "__truediv__"), "/"),
    **dict.fromkeys(("matmul", "__matmul__"), "@"),
    "__pow__": "**",
    "__floordiv__": "//",
    "__and__": "&",
    "__or__": "|",
    "__eq__": "==",
}
_REVERSED = {"__rsub__": "-", "__rdiv__": "/", "__rtruediv__": "/"}


class Untraceable(Exception):
    """Says what the code does that source cannot repeat."""


@dataclass(frozen=True)
class Program:
    code: str
    inputs: tuple[Seen, ...]
    """In the order of their first use."""
    numbers: tuple[int, ...]
    mutated: tuple[int, ...]
    outputs: tuple[Seen, ...]

    @property
    def key(self) -> Hashable:
        """Equal for programs that differ only in their sizes and whole numbers."""
        return self.code, tuple((len(x.shape), x.dtype, x.device.type) for x in self.inputs)

    def filled(self, inputs: Sequence[str], numbers: Sequence[str]) -> str:
        return _HOLE.sub(lambda m: (inputs if m[1] == "i" else numbers)[int(m[2])], self.code)


def program_of(calls: Sequence[Call], outputs: Sequence[Seen]) -> Program:
    if obstacle := next((call.obstacle for call in calls if call.obstacle), ""):
        raise Untraceable(obstacle)
    made = {y for call in calls for y in call.makes}
    inputs = tuple(dict.fromkeys(x for call in calls for x in call.reads if x not in made))
    written = {memory for call in calls for memory in call.writes}
    if not inputs:
        raise Untraceable("reads no tensor")
    if len({x.device for x in (*inputs, *outputs)}) > 1:
        raise Untraceable("takes or returns tensors on several devices")
    if any(0 in x.shape or x.dtype.is_complex for x in (*inputs, *outputs)):
        raise Untraceable("takes or returns an empty or a complex tensor")
    writer = _Writer(inputs, calls, outputs)
    lines = list(map(writer.line, calls))
    if outputs:
        lines.append(f"return {', '.join(map(writer.text, outputs))}")
    mutated = tuple(n for n, x in enumerate(inputs) if x.memory in written)
    return Program("\n".join(lines), inputs, tuple(writer.numbers), mutated, tuple(outputs))


class _Writer:
    def __init__(
        self, inputs: Sequence[Seen], calls: Sequence[Call], outputs: Sequence[Seen]
    ) -> None:
        self.numbers: list[int] = []
        self._inputs = inputs
        self._names = {x: f"\0i{n}\0" for n, x in enumerate(inputs)}
        self._last_use: dict[Seen, Call | None] = {x: call for call in calls for x in call.reads}
        self._last_use |= dict.fromkeys(outputs)

    def line(self, call: Call) -> str:
        """Names are used again, so that temporaries are freed as the original frees them."""
        expression = self._expression(call)
        for x in call.reads:
            if self._last_use[x] is call:
                self._names.pop(x, None)
        if isinstance(call.result, list):
            targets = ", ".join(map(self._target, call.result)) + "," * (len(call.result) == 1)
            return f"{targets} = {expression}"
        return f"{self._target(call.result)} = {expression}" if call.result else expression

    def text(self, value: Any) -> str:
        if isinstance(value, Seen):
            return self._names[value]
        if value is None or value is ... or isinstance(value, bool | str):
            return "..." if value is ... else repr(value)
        if isinstance(value, numbers.Integral):
            self.numbers.append(int(value))
            return f"\0n{len(self.numbers) - 1}\0"
        if isinstance(value, numbers.Real):
            return repr(float(value)) if math.isfinite(value) else f'float("{value}")'
        if isinstance(value, list):
            return f"[{self._listed(value)}]"
        if isinstance(value, tuple):
            return f"({self._listed(value)}{',' * (len(value) == 1)})"
        if isinstance(value, torch.device):
            return self._device(value)
        if isinstance(value, torch.dtype) and value.is_floating_point and value.itemsize == 2:
            # So that the context can be tried in another dtype.
            like = (n for n, x in enumerate(self._inputs) if x.dtype == value)
            return next((f"\0i{n}\0.dtype" for n in like), str(value))
        if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
            return str(value)
        raise Untraceable(f"gives PyTorch a {type(value).__name__}")

    def _device(self, device: torch.device) -> str:
        return "\0i0\0.device" if device.type == self._inputs[0].device.type else repr(str(device))

    def _target(self, y: Seen | None) -> str:
        if y is None or y not in self._last_use:
            return "_"
        free = (f"t{n}" for n in count() if f"t{n}" not in self._names.values())
        return self._names.setdefault(y, next(free))

    def _listed(self, values: Sequence[Any], text: Callable[[Any], str] | None = None) -> str:
        return ", ".join(map(text or self.text, values))

    def _index(self, index: Any) -> str:
        if isinstance(index, slice):
            parts = (index.start, index.stop, *[index.step] * (index.step is not None))
            return ":".join("" if part is None else self.text(part) for part in parts)
        return self.text(index)

    def _expression(self, call: Call) -> str:
        name, args = call.name, call.args
        if not call.function.startswith("torch.Tensor."):
            function = call.function.replace("torch.nn.functional.", "F.")
            return f"{function}({self._arguments(args, call.kwargs)})"
        x, args = self.text(args[0]), args[1:]
        if call.function.endswith(".__get__"):
            return f"{x}.{name}"
        if name in ("__getitem__", "__setitem__"):
            is_several = isinstance(args[0], tuple) and len(args[0]) > 1
            item = f"{x}[{self._listed(args[0] if is_several else args[:1], self._index)}]"
            return item if name == "__getitem__" else f"{item} = {self.text(args[1])}"
        if len(args) == 1 and not call.kwargs and name in _OPERATORS:
            return f"{x} {_OPERATORS[name]} {self.text(args[0])}"
        if name in _REVERSED:
            return f"{self.text(args[0])} {_REVERSED[name]} {x}"
        return f"{x}.{name}({self._arguments(args, call.kwargs)})"

    def _arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
        def text(value: Any) -> str:
            is_device = isinstance(value, str) and re.fullmatch(r"cpu|cuda(:\d+)?", value)
            return self.text(torch.device(value) if is_device else value)

        return ", ".join([*map(text, args), *(f"{k}={text(v)}" for k, v in kwargs.items())])
