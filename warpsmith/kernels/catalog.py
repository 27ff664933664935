"""Finds contexts and candidates: the built-in ones, and the user's files."""

from pathlib import Path

from warpsmith.context.source import ContextSource, read_context
from warpsmith.context.text import read_python
from warpsmith.errors import UnknownName, suggestion
from warpsmith.kernels.candidate import Candidate

_FOLDER = Path(__file__).parent


def op_names() -> list[str]:
    return sorted(path.stem for path in (_FOLDER / "baselines").glob("[!_]*.py"))


def read_target(target: str) -> ContextSource:
    """A built-in op by its name, or a context file by its path."""
    if target in op_names():
        return read_context(_FOLDER / "baselines" / f"{target}.py")
    if target.endswith(".py") or "/" in target:
        return read_context(Path(target))
    raise UnknownName(
        f"There is no op named {target!r}.{suggestion(target, op_names())} "
        "`warpsmith ops` lists them, and a context file's name ends in .py."
    )


def read_candidate(path: Path) -> Candidate:
    return Candidate(name=path.stem, source=read_python(path), origin="user")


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
