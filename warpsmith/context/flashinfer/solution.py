"""Translates a Solution's JSON file into the source of a candidate."""

import ast
import hashlib
from contextlib import suppress
from pathlib import Path, PurePosixPath

from warpsmith.context.definition import Definition
from warpsmith.context.flashinfer.json_file import Record, composed, read_json, validated
from warpsmith.context.renaming import vacated
from warpsmith.context.text import read_python
from warpsmith.errors import BadInput, UnreadableFile
from warpsmith.template import render

_LANGUAGES = ("python", "pytorch", "triton")
_RESERVED = {"run", "build", "CONFIGS"}  # what these mean in a candidate, they do not there
_GENERATED = ("_torch", "_entry", "_as_declared")  # what the template defines after inlined text


class File(Record, frozen=True):
    path: str
    content: str | None = None
    """SOL-ExecBench then reads the file beside the solution."""


class Build(Record, frozen=True):
    language: str | None = None
    languages: tuple[str, ...] = ()
    """SOL-ExecBench has this in place of `language`."""
    entry_point: str
    destination_passing_style: bool = True


class Solution(Record, frozen=True):
    definition: str
    spec: Build
    sources: tuple[File, ...]


def read_solution(path: Path) -> Solution:
    value = read_json(path)
    if isinstance(value, dict) and "reference" in value:
        raise BadInput(f"{path} is a definition, which is a target. Name a solution after it.")
    solution = validated(Solution, value, path)
    languages = solution.spec.languages or (solution.spec.language,)
    for language in languages:
        if language is None:
            raise UnreadableFile(f"{path}: spec.language is missing. Add it.")
        if language.lower() not in _LANGUAGES:
            raise BadInput(
                f"{path}: spec: only Python and Triton solutions can be read, and this is "
                f"{language!r}. Write a Python file whose run() calls its kernel, and name that. "
                "It can build C++ and CUDA with build(toolchain) or with load_inline."
            )
    return solution


def candidate_source(solution: Solution, path: Path, definition: Definition) -> str:
    """It stands alone, so that it can be exported like any other candidate."""
    if composed(solution.definition) != composed(definition.name):
        raise BadInput(
            f"{path} solves {solution.definition}, but the target is {definition.name}. "
            "Name that definition as the target."
        )
    modules = _modules(solution, path)
    entry, _, function = solution.spec.entry_point.partition("::")
    if not (entry.endswith(".py") and _module_name(entry) in modules and function.isidentifier()):
        raise UnreadableFile(
            f"{path}: spec.entry_point is {solution.spec.entry_point!r}. "
            "Write FILE.py::FUNCTION, with one of the files in sources."
        )
    text = modules[_module_name(entry)][1]
    is_inlined = len(modules) == 1 and _leaves_room(text) and not vacated(text, _GENERATED)[1]
    return render(
        "context/flashinfer/solution.py.jinja",
        definition=definition,
        inlined=text if is_inlined else None,
        modules=modules,
        package="_solution_" + hashlib.sha256(repr(modules).encode()).hexdigest()[:16],
        entry=_module_name(entry),
        function=function,
        passes_outputs=solution.spec.destination_passing_style,
        is_sol=bool(solution.spec.languages),
    )


def adapted_source(text: str, definition: Definition) -> str:
    """Of a Python file, whose run() may also be written as the definition's solutions are."""
    try:
        statements = ast.parse(text).body
    except (SyntaxError, ValueError):  # which is the judge's to report
        return text
    runs = [x.args for x in statements if isinstance(x, ast.FunctionDef) and x.name == "run"]
    if not runs:
        return text
    names = [each.arg for each in (*runs[-1].posonlyargs, *runs[-1].args)]
    inputs, outputs = len(definition.parameters), len(definition.outputs)
    # With configurations, further parameters are theirs unless their names say otherwise.
    required = 0 if "CONFIGS" in text else len(names) - len(runs[-1].defaults)
    passes_outputs = required == inputs + outputs
    takes_scalars = bool(definition.scalars) and (
        required == inputs or (len(names) >= inputs and {*names[:inputs]} >= {*definition.scalars})
    )
    if not (passes_outputs or takes_scalars):
        return text
    return render(
        "context/flashinfer/solution.py.jinja",
        definition=definition,
        inlined=vacated(text, _GENERATED)[0],
        function="run",
        passes_outputs=passes_outputs,
        is_sol=definition.format == "SOL-ExecBench",
    )


def _modules(solution: Solution, path: Path) -> dict[str, tuple[str, str]]:
    """The file and the text of each, by its dotted name."""
    modules = {}
    for number, file in enumerate(solution.sources):
        place, name = f"{path}: sources.{number}.path", _module_name(file.path)
        if file.path.startswith("/") or ".." in PurePosixPath(file.path).parts:
            raise UnreadableFile(f"{place}: {file.path} leaves the solution. Make it relative.")
        if not file.path.endswith(".py"):
            raise BadInput(f"{place}: {file.path} is no Python file. Move it into one, or out.")
        if name in modules:
            raise UnreadableFile(f"{place}: {file.path} is listed twice. Keep one.")
        beside = path.parent / file.path
        is_beside = file.content is None or (not file.content and beside.exists())
        text = read_python(beside) if is_beside else file.content or ""
        modules[name] = file.path, text.removeprefix("\ufeff").replace("\r\n", "\n")
    return modules


def _module_name(file: str) -> str:
    parts = PurePosixPath(file.removesuffix(".py")).parts
    return ".".join(part for part in parts if part != "__init__")


def _leaves_room(text: str) -> bool:
    """Whether a run() can follow it in one file, where its errors keep their line numbers."""
    with suppress(SyntaxError):  # which is the judge's to report
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Name) and node.id in _RESERVED:
                return False
            if isinstance(node, ast.FunctionDef) and node.name == "build":
                return False
    return True
