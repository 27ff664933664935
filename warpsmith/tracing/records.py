"""Lets dataclasses in a result be flattened, without registering them with PyTorch."""

import dataclasses
from typing import Any, NamedTuple

from torch.utils._pytree import tree_map


class Record(NamedTuple):
    kind: Any
    fields: dict[str, Any]


def opened(result: Any) -> Any:
    def record(value: Any) -> Any:
        if not dataclasses.is_dataclass(value) or isinstance(value, type):
            return value
        declared = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return Record(type(value), opened(declared | getattr(value, "__dict__", {})))

    return tree_map(record, result)


def closed(result: Any) -> Any:
    def instance(value: Any) -> Any:
        if not isinstance(value, Record):
            return value
        made = object.__new__(value.kind)  # its __post_init__ was part of the trace
        for name, each in closed(value.fields).items():
            object.__setattr__(made, name, each)
        return made

    return tree_map(instance, result, is_leaf=lambda value: isinstance(value, Record))
