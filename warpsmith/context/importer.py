"""Runs a context file with its neighbours, which no other code in the process can import."""

import builtins
import hashlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from warpsmith.context.module import run_in
from warpsmith.context.neighbours import Module, lineage
from warpsmith.errors import BrokenContext


class Importer:
    def __init__(self, modules: Sequence[Module]) -> None:
        self.prefix = f"_context_{hashlib.sha256(repr(modules).encode()).hexdigest()[:16]}_"
        """Of their names in sys.modules, where dataclasses and inspect look for them."""
        self.failed: set[str] = set()
        self._modules = {module.name: module for module in modules}
        self._loaded: dict[str, ModuleType] = {}
        self._path: list[str] | None = None
        """While the context file runs, sys.path without its changes."""

    def run(self, name: str) -> ModuleType:
        usual = self._path = list(sys.path)
        try:
            return self._load(name)
        finally:
            sys.path[:] = [entry for entry in sys.path if entry in usual]
            self._path = None

    def _load(self, name: str) -> ModuleType:
        parent, _, last = name.rpartition(".")
        package = self._load(parent) if parent else None
        if name in self._loaded:
            return self._loaded[name]
        if name not in self._modules:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        source = self._modules[name]
        spec = ModuleSpec(
            self.prefix + name, None, is_package=bool(name) and source.package == name
        )
        module = self._loaded[name] = module_from_spec(spec)
        # Its functions keep these builtins, so the imports inside them come here too.
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": partial(self._take, source)}
        try:
            run_in(module, source.text, source.filename)
        except BaseException:
            del self._loaded[name]
            self.failed.add(name)
            raise
        if package:
            setattr(package, last, module)
        return module

    def _take(
        self,
        importer: Module,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        """Stands in for `__import__`."""
        full = importer.absolute(name, level)
        top = lineage(full)[0]
        if top not in self._modules:
            with self._without_detours(top):
                return __import__(name, globals, locals, fromlist, level)
        module = self._load(full)
        for member in fromlist or ():
            if f"{full}.{member}" in self._modules and member not in vars(module):
                self._load(f"{full}.{member}")
        return module if fromlist else self._load(top)

    @contextmanager
    def _without_detours(self, name: str) -> Iterator[None]:
        """A module on a changed path would load here, but not in a sandbox or an exported file."""
        usual, before = self._path, list(sys.path)
        added = [] if usual is None else [entry for entry in before if entry not in usual]
        spec = PathFinder.find_spec(name, added)
        if spec and name not in sys.modules and not PathFinder.find_spec(name, usual):
            place = next(iter(spec.submodule_search_locations or ()), spec.origin)
            raise BrokenContext(
                f"{name} is found through a change to sys.path, so it cannot travel with the "
                f"context. Put {place} or a link to it beside the context file, or install it."
            )
        yield
        if usual is not None:  # what an installed package adds, it adds everywhere
            usual += [entry for entry in sys.path if entry not in before]
