"""A context file that has run, and the functions that can be cut out of it."""

import ast
import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from types import ModuleType
from typing import Any

from warpsmith.context.context import Context
from warpsmith.context.importer import Importer
from warpsmith.context.linking import linked
from warpsmith.context.module import load_module
from warpsmith.context.neighbours import Module
from warpsmith.context.reference import reference_source, refuse_warpsmith
from warpsmith.context.tensor import full_name
from warpsmith.context.text import failing_line, summary
from warpsmith.errors import BrokenContext


class Script:
    def __init__(self, modules: Sequence[Module]) -> None:
        """The context file, and then its neighbours."""
        self._file, self._modules = modules[0], modules
        self._importer = Importer(modules)
        self.context = self._context_in(self._run())

    def standalone(self, function: Callable[..., Any], role: str) -> tuple[str, str]:
        """A name, and source that defines the function by it with installed packages alone."""
        names, filename = getattr(inspect.unwrap(function), "__globals__", {}), self._file.filename
        home = next((m for m in self._modules if m.filename == names.get("__file__")), None)
        if home is None or names.get(function.__name__) is not function:
            raise BrokenContext(
                f"{filename}: define {role} with a def at the top of this file or of a neighbour."
            )
        if len(self._modules) == 1:
            return function.__name__, self._cut(function.__name__)
        # The import of a neighbour that failed must fail again, for the same fallback to run.
        usable = [module for module in self._modules if module.name not in self._importer.failed]
        name, text = linked(usable, home.name, function.__name__)
        try:
            refuse_warpsmith(ast.parse(text).body, function.__name__)
            with redirect_stdout(sys.stderr):
                load_module(text, f"{name}_reference.py")
        except BrokenContext as error:
            raise BrokenContext(f"{filename}: {error}") from error
        except Exception as error:
            raise BrokenContext(
                f"{filename}: cut out of its files, {function.__name__}() fails to load with "
                f"{summary(error)}. Give what it uses plain top-level definitions."
            ) from error
        return name, text

    def _cut(self, function: str) -> str:
        try:
            return reference_source(self._file.text, function)
        except BrokenContext as error:
            raise BrokenContext(f"{self._file.filename}: {error}") from error

    def _run(self) -> ModuleType:
        try:
            with redirect_stdout(sys.stderr):  # standard output may be promised to --json
                return self._importer.run(self._file.name)
        except (Exception, SystemExit) as error:
            place = failing_line(error, *(module.filename for module in self._modules))
            if isinstance(error, BrokenContext):
                raise BrokenContext(f"{place}: {error}") from error
            cause = summary(error).replace(self._importer.prefix, "")
            raise BrokenContext(f"{place}: {cause}. {_cure(error)}") from error

    def _context_in(self, module: ModuleType) -> Context:
        contexts = {name: x for name, x in vars(module).items() if isinstance(x, Context)}
        if "context" in contexts:
            return contexts["context"]
        filename = self._file.filename
        if len(contexts) > 1:
            raise BrokenContext(
                f"{filename} could mean {' or '.join(contexts)}. "
                f"Choose one, as in `context = {next(iter(contexts))}`."
            )
        example = next(iter(contexts), "Context(reference, inputs=..., workloads=...)")
        raise BrokenContext(
            f"{filename} defines no context. Add `context = {example}` at its top level."
        )


def _cure(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError):
        return "Install that package, or put its Python files beside the context file."
    name = error.name if isinstance(error, NameError | AttributeError) else None
    if name and full_name(name) != name.lower():
        return f'Write "{name}" in quotes, or torch.{full_name(name)}.'
    return "Fix that line."
