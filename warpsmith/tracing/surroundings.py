"""What a function reaches besides its arguments: weights, and settings that a trace freezes."""

import inspect
import sys
import sysconfig
from collections.abc import Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import nn

MOST_DEPTH = 16
LONGEST_CONTAINER = 512  # a longer one holds data, such as a vocabulary, and no settings
_INSTALLED = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
_OF_A_MODULE = ("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks")
_BOOKKEEPING = frozenset(vars(nn.Module())) - {"training"}


class Place(NamedTuple):
    """`table[key]` is looked up for each call, so a weight that was replaced is seen."""

    name: str
    table: Any
    key: Any


class _Cell:
    def __init__(self, cell: CellType) -> None:
        self._cell = cell

    def __getitem__(self, _: str) -> Any:
        return self._cell.cell_contents


class Surroundings:
    def __init__(self, function: Any) -> None:
        self.places: dict[int, Place] = {}
        """Of each tensor, by its id."""
        self.modules: list[nn.Module] = []
        self._settings: list[tuple[Place, Any]] = []
        self._lengths: list[tuple[str, Any, int]] = []
        self._visited: dict[int, Any] = {}
        self._visit(function, "", 0)

    def change(self) -> str | None:
        """The name of something that is no longer as it was."""
        name = ""
        try:
            for (name, table, key), was in self._settings:
                if (now := table[key]) is not was and not _is_equal(now, was):
                    return name
        except (LookupError, ValueError):
            return name
        return next((name for name, each, length in self._lengths if len(each) != length), None)

    def _visit(self, value: Any, path: str, depth: int) -> None:
        if id(value) in self._visited or depth > MOST_DEPTH:
            return
        self._visited[id(value)] = value
        for place in list(self._parts(value, path)):
            try:
                part = place.table[place.key]
            except ValueError:  # a variable that has no value yet
                continue
            if isinstance(part, torch.Tensor):
                self.places.setdefault(id(part), place)
                self._settings.append((place, torch.Tensor))
            else:
                self._settings.append((place, part))
                self._visit(part, place.name, depth + 1)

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
            for table in _OF_A_MODULE:
                yield from self._items(vars(value)[table], path)
            yield from self._of_object(value, path)
        elif isinstance(value, dict | list | tuple):
            yield from self._items(value, path)
        elif hasattr(value, "__dict__") and not _is_installed(type(value)):
            yield from self._of_object(value, path)
        elif type(value).__name__ == "SimpleNamespace":
            yield from self._items(vars(value), path)

    def _items(self, container: Any, path: str) -> Iterator[Place]:
        if len(container) <= LONGEST_CONTAINER:
            self._lengths.append((path or "the module", container, len(container)))
            for key in container if isinstance(container, dict) else range(len(container)):
                yield Place(f"{path}.{key}".lstrip("."), container, key)

    def _of_object(self, value: Any, path: str) -> Iterator[Place]:
        for key in vars(value):
            if key not in _BOOKKEEPING:
                yield Place(f"{path}.{key}".lstrip("."), vars(value), key)
        for kind in (kind for kind in type(value).__mro__ if not _is_installed(kind)):
            for key, member in vars(kind).items():
                if inspect.isfunction(member) and key != "__init__":
                    self._visit(member, path, 0)
                elif not key.startswith("_") and not callable(member):
                    yield Place(f"{path}.{key}".lstrip("."), vars(kind), key)

    def _of_function(self, function: FunctionType) -> Iterator[Place]:
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            yield Place(name, _Cell(cell), name)
        if function.__code__.co_filename.startswith(_INSTALLED):
            return
        yield from self._items(function.__defaults__ or (), "default")
        yield from self._items(function.__kwdefaults__ or {}, "")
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


def _is_installed(owner: type | ModuleType) -> bool:
    name = owner.__name__ if isinstance(owner, ModuleType) else owner.__module__
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name in sys.builtin_module_names or file.startswith(_INSTALLED)
