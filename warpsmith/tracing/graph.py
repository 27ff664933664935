"""Reads a graph of Dynamo's as the calls that a recorder would have noted, without running it."""

import operator
import re
from contextlib import suppress
from types import BuiltinFunctionType
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor
from torch.overrides import TorchFunctionMode

from warpsmith.tracing.recorder import Call, Seen, source_name

_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool, torch.Size)
_OF_SIZES = re.compile(r"(sym_)?(size|stride|numel|storage_offset)")
_RESHAPES = re.compile(r"(t|transpose|(un)?squeeze|resize(_as)?|as_strided|set|swap\w+)_")
_PYTHON_OPS = ("torch.nn.functional", "torch.functional")


class GraphCalls:
    def __init__(self, graph: fx.Graph) -> None:
        self.calls: list[Call] = []
        self.nodes: list[fx.Node] = []
        """Of each call."""
        self.holders: dict[Seen, list[fx.Node]] = {}
        self._values: dict[fx.Node, Any] = {}
        for node in graph.nodes:
            self._add(node)

    @property
    def reshapes_in_place(self) -> bool:
        """Then the shapes that Dynamo noted for earlier nodes are no longer theirs."""
        return any(_RESHAPES.fullmatch(_name(node)) for node in self.nodes)

    def _add(self, node: fx.Node) -> None:
        example, sources = example_of(node), node.all_input_nodes
        whole = self._values.get(sources[0]) if sources else None
        if node.target is operator.getitem and type(whole) is list and type(node.args[1]) is int:
            self._values[node] = whole[node.args[1]]
        else:
            self._values[node] = _noted(example)
            if node.op not in ("placeholder", "get_attr") and not self._is_about_sizes(node):
                self.calls.append(self._call(node))
                self.nodes.append(node)
        if isinstance(value := self._values[node], Seen):
            self.holders.setdefault(value, []).append(node)

    def _is_about_sizes(self, node: fx.Node) -> bool:
        tensors = [each for each in node.all_input_nodes if _seen_in(self._values[each])]
        is_harmless = _OF_SIZES.fullmatch(_name(node)) or all(
            x.op == "placeholder" for x in tensors
        )
        return isinstance(example_of(node), _NUMBERS) and bool(is_harmless)

    def _call(self, node: fx.Node) -> Call:
        result = self._values[node]
        values = [self._values[each] for each in node.all_input_nodes]
        reads = [x for value in values for x in _seen_in(value)]
        is_known = all(isinstance(each, (Seen, *_NUMBERS)) for each in values)
        if is_known and _seen_in(result) and (asked := _asked_of_torch(node)):
            function, args, kwargs = asked
            return Call(function, self._given(args), self._given(kwargs), reads, result, set(), "")
        return Call(_name(node), (), {}, reads, None, set(), "is no plain op")

    def _given(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self._values[vars(value)["node"]]
        if isinstance(value, tuple | list):
            return (list if isinstance(value, list) else tuple)(map(self._given, value))
        if isinstance(value, slice):
            return slice(*self._given((value.start, value.stop, value.step)))
        if isinstance(value, dict):
            return {key: self._given(each) for key, each in value.items()}
        return value


def example_of(node: fx.Node) -> Any:
    return node.meta.get("example_value")


def _name(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _noted(example: Any) -> Any:
    if isinstance(example, _NUMBERS):
        return example
    if isinstance(example, tuple | list):
        return [x if isinstance(x := _noted(each), Seen) else None for each in example]
    if type(example) is not FakeTensor or example.layout is not torch.strided or example.is_nested:
        return None
    memory = example.untyped_storage()._cdata
    return Seen(tuple(example.shape), example.stride(), example.dtype, example.device, memory)


def _seen_in(value: Any) -> list[Seen]:
    return [x for x in (value if type(value) is list else [value]) if isinstance(x, Seen)]


class _Asked(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[str, Any, Any]] = []

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        self.calls.append((source_name(func), args, kwargs or {}))
        return self


def _asked_of_torch(node: fx.Node) -> tuple[str, Any, Any] | None:
    """The node is called on tokens, and so gets the very names and defaults of eager code."""

    def token(source: fx.Node) -> Any:
        if not isinstance(example := example_of(source), torch.Tensor):
            return example
        vars(x := torch.empty(0, device="meta"))["node"] = source
        return x

    target: Any = node.target
    is_op = (
        isinstance(target, BuiltinFunctionType) or getattr(target, "__module__", "") in _PYTHON_OPS
    )
    if not (node.op == "call_method" or (node.op == "call_function" and is_op)):
        return None
    args, kwargs = fx.map_arg((node.args, node.kwargs), token)
    asked = _Asked()
    with suppress(Exception), asked:  # some of torch's Python looks into its tensors
        if node.op == "call_method":
            target, args = getattr(args[0], target), args[1:]
        is_answered = target(*args, **kwargs) is asked
        if is_answered and len(asked.calls) == 1:
            return asked.calls[0]
    return None
