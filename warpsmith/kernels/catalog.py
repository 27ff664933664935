"""Finds contexts and candidates: the built-in ones, and the user's files."""

import os
import re
from pathlib import Path

from warpsmith.context.flashinfer.solution import adapted_source, candidate_source, read_solution
from warpsmith.context.source import ContextSource, context_from
from warpsmith.context.text import read_python
from warpsmith.context.variant import Variant
from warpsmith.errors import BadInput, UnknownName, suggestion
from warpsmith.kernels.candidate import Candidate

_FOLDER = Path(__file__).parent
_PROBLEM = re.compile(r"^(class Model|def get_inputs)\b", re.MULTILINE)
_CONTEXT = re.compile(r"^context\b", re.MULTILINE)


def op_names() -> list[str]:
    return sorted(path.stem for path in (_FOLDER / "baselines").glob("[!_]*.py"))


def read_target(target: str | Path, variant: Variant | None = None) -> ContextSource:
    """A built-in op by its name, or a context, KernelBench problem or definition by its path."""
    target = str(target)
    path = _FOLDER / "baselines" / f"{target}.py" if target in op_names() else Path(target)
    if os.access(path / "definition.json", os.F_OK):  # SOL-ExecBench names problems by folder
        path /= "definition.json"
    if path.suffix.lower() in (".json", ".jsonl"):
        from warpsmith.context.flashinfer.reader import read_definition  # it needs torch

        return read_definition(path, variant or Variant())
    if path.suffix.lower() == ".py" or "/" in target:
        text = read_python(path)
        if _PROBLEM.search(text) and not _CONTEXT.search(text):
            from warpsmith.context.kernelbench import read_problem  # it needs torch

            return read_problem(path, text, variant or Variant())
        return context_from(text, path, variant=variant)
    raise UnknownName(
        f"There is no op named {target!r}.{suggestion(target, op_names())} "
        "`warpsmith ops` lists them. A file's name ends in .py or .json, and a model's is like "
        "OWNER/NAME."
    )


def read_candidate(path: Path, context: ContextSource | None = None) -> Candidate:
    """A Python file, or a Solution's JSON, which is called as the context's definition says."""
    if path.suffix.lower() != ".json":
        source = read_python(path)
        if context and context.definition:
            source = adapted_source(source, context.definition)
        return Candidate(name=path.stem, source=source, origin="user")
    solution = read_solution(path)
    if context is None or context.definition is None:
        raise BadInput(
            f"{path} solves the definition {solution.definition}, and the target is none. "
            "Name that definition's JSON file as the target."
        )
    source = candidate_source(solution, path, context.definition)
    return Candidate(name=path.stem, source=source, origin="user")


def library_kernels(op: str) -> dict[str, Candidate]:
    """The kernels of a built-in op, by language."""
    kernels = {}
    for path in sorted((_FOLDER / "library").glob("*.py")):
        kernel_op, _, language = path.stem.rpartition("_")
        if kernel_op == op:
            source = path.read_text(encoding="utf-8")
            kernels[language] = Candidate(name=path.stem, source=source, origin="library")
    return kernels


def headers() -> dict[str, str]:
    """The files that a candidate's C++ may include."""
    return {path.name: path.read_text(encoding="utf-8") for path in _FOLDER.glob("*.h")}
