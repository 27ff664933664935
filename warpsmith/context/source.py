"""A context as text: the form in which it is read, stored and sent to workers."""

import ast
import hashlib
import inspect
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import lru_cache
from pathlib import Path
from typing import Any

from warpsmith.context.context import Context
from warpsmith.context.definition import Definition
from warpsmith.context.layout import Layout
from warpsmith.context.module import load_module
from warpsmith.context.reference import reference_source
from warpsmith.context.tensor import dtype_name
from warpsmith.context.text import failing_line, summary
from warpsmith.context.variant import Variant
from warpsmith.errors import BrokenContext
from warpsmith.value import Value

_NAME = re.compile(r"\w[\w .+-]{0,99}")  # it becomes the name of the exported file


class Input(Value, frozen=True):
    name: str
    axes: tuple[str | int, ...]
    dtype: str
    valid_value: int | float | str
    mutated: bool
    layouts: tuple[Layout, ...]
    indexes: str | None = None


class Problem(Value, frozen=True):
    """What it takes to construct and call the `ModelNew` of a KernelBench solution."""

    text: str
    dtype: str | None
    arguments: tuple[str, ...]
    scalars: dict[str, bool | int | float]


class ContextSource(Value, frozen=True):
    """A context file, with what `export` needs to know of it without running it."""

    name: str
    fingerprint: str
    filename: str
    text: str
    reference: str
    """Source that defines `function` and imports nothing of warpsmith."""
    function: str
    inputs: tuple[Input, ...]
    has_options: bool
    """Whether the reference has further parameters, with defaults."""
    problem: Problem | None = None
    definition: Definition | None = None
    variant: Variant = Variant()
    batch_invariant: str | None = None

    def load(self) -> Context:
        return _varied(self.text, self.filename, self.variant)


def context_from(
    text: str, path: Path, problem: Problem | None = None, variant: Variant | None = None
) -> ContextSource:
    variant = variant or Variant()
    written, context = _run(text, str(path)), _varied(text, str(path), variant)
    name = path.stem if context.name is None else context.name
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise BrokenContext(
            f"{path}: {name!r} cannot name an exported file. "
            'Give the context a name="..." of letters, digits and underscores.'
        )
    # Another meaning needs releases of its own.
    name += f"_{variant.dtype}" if context.inputs != written.inputs else ""
    name += "_batch_invariant" if context.constraints != written.constraints else ""
    reference = _source_of(context.reference, "the reference", text, path)
    meaning = f"{normalized(reference)}\n{context.inputs}\n{context.constraints}"
    for role, function in vars(context.harness).items():
        if function and role != "cost":  # which changes no verdict
            meaning += normalized(_source_of(function, role, text, path))
    return ContextSource(
        name=name,
        fingerprint=hashlib.sha256(meaning.encode()).hexdigest()[:16],
        filename=str(path),
        text=text,
        reference=reference,
        function=context.reference.__name__,
        inputs=tuple(
            Input(
                name=name,
                axes=tensor.axes,
                dtype=dtype_name(tensor.dtype),
                valid_value=tensor.valid_value,
                mutated=name in context.constraints.mutates,
                layouts=tensor.layouts,
                indexes=tensor.indexes,
            )
            for name, tensor in context.inputs.items()
        ),
        has_options=len(inspect.signature(context.reference).parameters) > len(context.inputs),
        problem=problem,
        variant=variant,
        batch_invariant=context.constraints.batch_invariant,
    )


def normalized(source: str) -> str:
    """Without comments and layout."""
    return ast.unparse(ast.parse(source))


def _source_of(function: Callable[..., Any], role: str, text: str, path: Path) -> str:
    names = inspect.unwrap(function).__globals__
    if names.get("__file__") != str(path) or names.get(function.__name__) is not function:
        raise BrokenContext(f"{path}: define {role} with a def at the top of this file.")
    try:
        return reference_source(text, function.__name__)
    except BrokenContext as error:
        raise BrokenContext(f"{path}: {error}") from error


@lru_cache(maxsize=64)
def _varied(text: str, filename: str, variant: Variant) -> Context:
    context = _run(text, filename)
    return context if variant == Variant() else variant.apply(context)


@lru_cache(maxsize=64)
def _run(text: str, filename: str) -> Context:
    try:
        with redirect_stdout(sys.stderr):  # standard output may be promised to --json
            module = load_module(text, filename)
    except BrokenContext as error:
        raise BrokenContext(f"{failing_line(error, filename)}: {error}") from error
    except (Exception, SystemExit) as error:
        cure = "Fix that line."
        if isinstance(error, ModuleNotFoundError):
            cure = "Install that package, or move the code into this file."
        raise BrokenContext(f"{failing_line(error, filename)}: {summary(error)}. {cure}") from error
    context = vars(module).get("context")
    if not isinstance(context, Context):
        raise BrokenContext(
            f"{filename} defines no context. "
            "Add `context = Context(reference, inputs=..., workloads=...)`."
        )
    return context
