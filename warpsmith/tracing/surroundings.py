"""What a function reaches besides its arguments: weights, and settings that a trace freezes."""

import inspect
import operator
import sys
import sysconfig
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

MOST_DEPTH = 16
LONGEST_CONTAINER = 512  # a longer one holds data, such as a vocabulary, and no settings
_INSTALLED = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
_WITHOUT_SETTINGS = sys.stdlib_module_names - {"__main__"} | {"torch", "warpsmith"}
_OF_A_MODULE = ("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks")
_BOOKKEEPING = frozenset(vars(nn.Module())) - {"training"}


class Place(NamedTuple):
    """`table[key]` is looked up for each call, so a weight that was replaced is seen."""

    name: str
    table: Any
    key: Any


class _Attributes:
    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __getitem__(self, name: str) -> Any:
        try:
            return getattr(self._owner, name)
        except (AttributeError, ValueError):  # a slot or a variable that has no value yet
            return None


class Surroundings:
    def __init__(self, function: Any) -> None:
        self.places: list[Place] = []
        """Of the tensors. One that is tied has several."""
        self.modules: list[nn.Module] = []
        self._settings: list[tuple[Place, Any]] = []
        self._readings: list[tuple[str, Callable[[], Any], Any]] = []
        self._tables: list[dict[Any, Any] | list[Any]] = []
        self._visited: dict[int, Any] = {}
        self._visit(function, "", 0)
        plain = [(*place[1:], was) for place, was in self._settings if was is not torch.Tensor]
        self._columns = [[row[n] for row in plain] for n in range(3)]
        self._readers = [read for _, read, _ in self._readings]
        self._read = [was for _, _, was in self._readings]

    def tensors(self) -> list[torch.Tensor]:
        return [table[key] for _, table, key in self.places]

    def change(self) -> str | None:
        """The name of something that is no longer as it was."""
        if self._is_untouched():
            return None
        name = ""
        try:
            for (name, table, key), was in self._settings:
                if (now := table[key]) is not was and not _is_equal(now, was):
                    return name
        except LookupError:
            return name
        return next((name for name, read, was in self._readings if read() != was), None)

    def saved(self) -> Callable[[], None]:
        """Gives what puts the attributes and the containers back as they are now."""
        copies = [(table, table.copy()) for table in self._tables]

        def restore() -> None:
            for table, copy in copies:
                if isinstance(table, list):
                    table[:] = copy
                elif list(map(id, table.values())) != list(map(id, dict(copy).values())):
                    table.clear()
                    table.update(copy)

        return restore

    def _is_untouched(self) -> bool:
        """The usual case, in loops that run in C."""
        tables, keys, values = self._columns
        try:
            return (
                all(map(operator.is_, map(operator.getitem, tables, keys), values))
                and list(map(operator.call, self._readers)) == self._read
                and all(map(isinstance, self.tensors(), repeat(torch.Tensor)))
            )
        except LookupError:
            return False

    def _visit(self, value: Any, path: str, depth: int) -> None:
        if id(value) in self._visited or depth > MOST_DEPTH:
            return
        self._visited[id(value)] = value
        for place in list(self._parts(value, path)):
            if isinstance(part := place.table[place.key], torch.Tensor):
                self.places.append(place)
                self._settings.append((place, torch.Tensor))
            else:
                self._settings.append((place, part))
                self._visit(part, place.name, depth + 1)

    def _watch(self, path: str, read: Callable[[], Any]) -> None:
        self._readings.append((path or "an attribute", read, read()))

    def _parts(self, value: Any, path: str) -> Iterator[Place]:
        if isinstance(value, MethodType):
            self._visit(value.__self__, path, 0)
            self._visit(value.__func__, path, 0)
        elif isinstance(value, partial):
            self._visit((value.func, value.args, value.keywords), path, 0)
        elif isinstance(value, FunctionType):
            yield from self._of_function(value)
        elif isinstance(value, nn.Module):
            self.modules.append(value)
            if not isinstance(value, torch.jit.ScriptModule):
                for table in _OF_A_MODULE:
                    yield from self._items(vars(value)[table], path)
                yield from self._of_object(value, path)
        elif isinstance(value, dict | list | tuple):
            yield from self._items(value, path)
        elif isinstance(value, set) and len(value) <= LONGEST_CONTAINER:
            self._watch(path, value.copy)
        elif isinstance(value, np.ndarray) and value.size <= LONGEST_CONTAINER:
            self._watch(path, value.tobytes)
        elif isinstance(value, type):
            yield from self._of_class(value, path)
        elif isinstance(value, Namespace | SimpleNamespace) or _may_hold_settings(type(value)):
            yield from self._of_object(value, path)

    def _items(self, container: Any, path: str) -> Iterator[Place]:
        if len(container) <= LONGEST_CONTAINER:
            if not isinstance(container, tuple):
                self._watch(path, container.__len__)
                self._tables.append(container)
            for key in container if isinstance(container, dict) else range(len(container)):
                yield Place(f"{path}.{key}".lstrip("."), container, key)

    def _of_object(self, value: Any, path: str) -> Iterator[Place]:
        if hasattr(value, "__dict__"):
            yield from (p for p in self._items(vars(value), path) if p.key not in _BOOKKEEPING)
        for key, _ in inspect.getmembers_static(type(value), inspect.ismemberdescriptor):
            if not key.startswith("__"):
                yield Place(f"{path}.{key}".lstrip("."), _Attributes(value), key)
        self._visit(type(value), path, 0)

    def _of_class(self, value: type, path: str) -> Iterator[Place]:
        for kind in (kind for kind in value.__mro__ if not _is_installed(kind)):
            for key, member in vars(kind).items():
                if isinstance(member, property):
                    self._visit(member.fget, path, 0)
                elif isinstance(member, staticmethod | classmethod):
                    self._visit(member.__func__, path, 0)
                elif not key.startswith("__") or key == "__call__":
                    yield Place(f"{path}.{key}".lstrip("."), vars(kind), key)

    def _of_function(self, function: FunctionType) -> Iterator[Place]:
        if dict.get(function.__globals__, "__name__", "").startswith("warpsmith.shipping."):
            return  # a stand-in's own state is no setting
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        yield from (Place(name, _Attributes(cell), "cell_contents") for name, cell in cells)
        if function.__code__.co_filename.startswith(_INSTALLED):
            return
        yield from self._items(function.__defaults__ or (), "default")
        yield from self._items(function.__kwdefaults__ or (), "")
        names = sorted(_names_in(function.__code__))
        for name in (name for name in names if name in function.__globals__):
            yield Place(name, function.__globals__, name)
            module = function.__globals__[name]
            if isinstance(module, ModuleType) and not _is_installed(module):
                table = vars(module)
                yield from (Place(f"{name}.{key}", table, key) for key in names if key in table)


def _is_equal(now: Any, was: Any) -> bool:
    if was is torch.Tensor:
        return isinstance(now, torch.Tensor)
    return type(now) is type(was) and isinstance(was, int | float | str) and bool(now == was)


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _may_hold_settings(kind: type) -> bool:
    package = kind.__module__.partition(".")[0]
    return package not in _WITHOUT_SETTINGS and not issubclass(kind, ModuleType | np.ndarray)


def _is_installed(owner: type | ModuleType) -> bool:
    name = owner.__name__ if isinstance(owner, ModuleType) else owner.__module__
    if name.startswith("warpsmith."):  # a stand-in's own state is no setting
        return True
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name in sys.builtin_module_names or file.startswith(_INSTALLED)
