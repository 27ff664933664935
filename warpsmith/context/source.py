"""A context as text: the form in which it is read, stored and sent to workers."""

import ast
import hashlib
import inspect
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from warpsmith.context.ambiguity import refuse_redefinitions, refuse_repeated_keys
from warpsmith.context.context import Context
from warpsmith.context.definition import Definition
from warpsmith.context.layout import Layout
from warpsmith.context.neighbours import Module, neighbours_of
from warpsmith.context.script import Script
from warpsmith.context.tensor import dtype_name
from warpsmith.context.text import read_python, shown
from warpsmith.context.variant import Variant
from warpsmith.errors import BrokenContext, UnreadableFile
from warpsmith.value import Value

_NAME_BYTES = 200  # with the endings that exports add, it must fit a file's name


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
    neighbours: tuple[Module, ...] = ()
    """The modules beside the file that it imports."""

    def load(self) -> Context:
        return _varied(self._modules, self.variant)

    def standalone(self, function: Callable[..., Any]) -> tuple[str, str]:
        """For one of its harness, what `function` and `reference` are for the reference."""
        return _script(self._modules).standalone(function, function.__name__)

    @property
    def _modules(self) -> tuple[Module, ...]:
        return Module(name="", filename=self.filename, text=self.text), *self.neighbours


def context_from(
    text: str, path: Path, problem: Problem | None = None, variant: Variant | None = None
) -> ContextSource:
    """Only the text of the file at `path` has neighbours. Generated text has none."""
    variant, file = variant or Variant(), Module(name="", filename=shown(path), text=text)
    neighbours: tuple[Module, ...] = ()
    if _is_saved(text, path):
        refuse_repeated_keys(file.statements(), file.filename)
        refuse_redefinitions(file.statements(), file.filename)
        neighbours = neighbours_of(text, path)
    script, context = _script((file, *neighbours)), _varied((file, *neighbours), variant)
    written, name = script.context, _name_of(context, Path(file.filename))
    # Another meaning needs releases of its own.
    name += f"_{variant.dtype}" if context.inputs != written.inputs else ""
    name += "_batch_invariant" if context.constraints != written.constraints else ""
    function, reference = script.standalone(context.reference, "the reference")
    meaning = f"{normalized(reference)}\n{context.inputs}\n{context.constraints}"
    for role, part in vars(context.harness).items():
        if part and role != "cost":  # which changes no verdict
            meaning += normalized(script.standalone(part, role)[1])
    return ContextSource(
        name=name,
        fingerprint=hashlib.sha256(meaning.encode()).hexdigest()[:16],
        filename=file.filename,
        text=text,
        neighbours=neighbours,
        reference=reference,
        function=function,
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


def _is_saved(text: str, path: Path) -> bool:
    with suppress(OSError, UnreadableFile):
        return path.is_file() and read_python(path) == text
    return False


def _name_of(context: Context, path: Path) -> str:
    """It becomes the name of the exported file."""

    def is_letter(character: str) -> bool:
        return character.isalnum() or f"_{character}".isidentifier()  # vowel signs count too

    def cleaned(name: str) -> str:
        spaced = "".join(c if is_letter(c) or c in " .+-" else "\0" for c in name)
        return "_".join(filter(None, map(str.strip, spaced.split("\0")))).lstrip(" .+-")

    given = path.stem if context.name is None else context.name
    name = unicodedata.normalize("NFC", given) if isinstance(given, str) else ""  # unlike macOS
    name = cleaned(name) if context.name is None else name
    if not name or name != cleaned(name) or len(name.encode()) > _NAME_BYTES:
        raise BrokenContext(
            f"{path}: {given!r} cannot name an exported file. "
            'Give the context a short name="..." of letters, digits and underscores.'
        )
    return name


@lru_cache(maxsize=64)
def _varied(modules: tuple[Module, ...], variant: Variant) -> Context:
    context = _script(modules).context
    return context if variant == Variant() else variant.apply(context)


@lru_cache(maxsize=64)
def _script(modules: tuple[Module, ...]) -> Script:
    return Script(modules)
