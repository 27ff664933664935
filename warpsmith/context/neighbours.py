"""Finds the modules beside a file that it imports, and reads them so that they can travel."""

import ast
import os
import sys
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

from warpsmith.context.reference import statements_of
from warpsmith.context.text import read_python, shown
from warpsmith.errors import BrokenContext
from warpsmith.value import Value

# They are stored with each run, and sent to a worker with each candidate.
MAX_NEIGHBOURS = 256
MAX_NEIGHBOUR_BYTES = 4 << 20

Import = ast.Import | ast.ImportFrom


class Module(Value, frozen=True):
    name: str
    """As it is imported, or empty for the file that the user named."""
    filename: str
    text: str

    @property
    def package(self) -> str:
        """Where its relative imports start."""
        is_package = Path(self.filename).name == "__init__.py"
        return self.name if is_package else self.name.rpartition(".")[0]

    def absolute(self, name: str | None, level: int) -> str:
        """The module that `from ..name import` means here."""
        parents = self.package.rsplit(".", level - 1)[:1] if level else []
        return ".".join(filter(None, (*parents, name)))

    def statements(self) -> list[ast.stmt]:
        with suppress(SyntaxError, RecursionError, MemoryError):  # reported if it is ever run
            return statements_of(self.text)
        return []

    def imported_by(self, statement: Import) -> list[str]:
        """Each name that may be a module, after the packages that hold it."""
        names = [alias.name for alias in statement.names]
        if isinstance(statement, ast.ImportFrom):
            origin = self.absolute(statement.module, statement.level)
            names = [f"{origin}.{name}" for name in names]
        return [parent for name in names for parent in lineage(name)]


def lineage(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[: n + 1]) for n in range(len(parts))]


def imports_in(node: ast.AST, in_functions: bool = True) -> Iterator[Import]:
    if isinstance(node, Import):
        yield node
    elif in_functions or not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        for child in ast.iter_child_nodes(node):
            yield from imports_in(child, in_functions)


def neighbours_of(text: str, path: Path) -> tuple[Module, ...]:
    """Those that it imports anywhere, and those that they import."""
    found: dict[str, Module] = {}
    readers = [Module(name="", filename=shown(path), text=text)]
    folder = path.resolve().parent if path.is_symlink() else path.parent  # as Python has it
    for reader in readers:
        for statement in (each for s in reader.statements() for each in imports_in(s)):
            place = f"{reader.filename}, line {statement.lineno}"
            _refuse_leaving(reader, statement, place)
            for name in reader.imported_by(statement):
                if name not in found and (file := _neighbour(name, folder, path, place)):
                    found[name] = Module(name=name, filename=shown(file), text=read_python(file))
                    readers.append(found[name])
                    _refuse_excess(readers[1:], place)
    for name in {parent for each in found for parent in lineage(each)} - set(found):
        bare = folder.joinpath(*name.split("."), "__init__.py")  # a package needs no such file
        found[name] = Module(name=name, filename=shown(bare), text="")
    return tuple(found[name] for name in sorted(found))


def _neighbour(name: str, folder: Path, importer: Path, place: str) -> Path | None:
    top = name.partition(".")[0]
    if top == "warpsmith" or not (file := _file_of(name, folder, place)):
        return None
    is_itself = file.samefile(importer)
    if owner := _owner(top):
        if is_itself or name != top:  # Python too passes over a folder without __init__.py
            return None
        raise BrokenContext(
            f"{place}: {top} could mean {shown(file)} or {owner}. Rename or move yours."
        )
    if is_itself:
        raise BrokenContext(
            f"{place}: {name} is the context file itself. Move what is shared into a third file."
        )
    return file


def _file_of(name: str, folder: Path, place: str) -> Path | None:
    *packages, last = name.split(".")
    for package in packages:
        folder = _entry(folder, package)
    forms = (_entry(folder, last) / "__init__.py", _entry(folder, f"{last}.py"))
    files = [file for file in forms if os.path.isfile(file)]  # noqa: PTH113 - it never raises
    if len(files) > 1:
        raise BrokenContext(
            f"{place}: {name} could mean {' or '.join(map(shown, files))}. Remove or rename one."
        )
    return files[0] if files else None


def _entry(folder: Path, name: str) -> Path:
    """Python composes the accents of a name that it imports, and macOS decomposes a file's."""
    with suppress(OSError):
        for entry in () if name.isascii() else sorted(folder.iterdir()):
            if unicodedata.normalize("NFKC", shown(entry.name)) == name:
                return entry
    return folder / name


def _owner(name: str) -> str | None:
    """What else has this name. The rest of sys.path differs from one process to the next."""
    if name in sys.stdlib_module_names:
        return "the standard library's module"
    sites = [entry for entry in sys.path if str(entry).endswith("-packages")]
    spec = PathFinder.find_spec(name, sites)
    return f"the installed {spec.origin}" if spec and spec.origin else None


def _refuse_leaving(reader: Module, statement: Import, place: str) -> None:
    depth = len(lineage(reader.package)) if reader.package else 0
    if isinstance(statement, ast.ImportFrom) and statement.level > depth:
        names = ", ".join(map(ast.unparse, statement.names))
        start = f"from {statement.module} " if statement.module else ""
        raise BrokenContext(
            f"{place}: this relative import has no package to start from. Write "
            f"`{start}import {names}`, and keep what it imports beside the context file."
        )


def _refuse_excess(modules: list[Module], place: str) -> None:
    size = sum(len(module.text.encode()) for module in modules)
    if len(modules) > MAX_NEIGHBOURS or size > MAX_NEIGHBOUR_BYTES:
        raise BrokenContext(
            f"{place}: with this import, the neighbours exceed {MAX_NEIGHBOURS} files or "
            f"{MAX_NEIGHBOUR_BYTES >> 20} MiB. Move what the context needs into a module that "
            "imports less, or install the package and move the context file away from it."
        )
