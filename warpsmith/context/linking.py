"""Joins what a function needs of several modules into one text that imports none of them."""

import ast
import builtins
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from warpsmith.context.ambiguity import refuse_redefinitions
from warpsmith.context.neighbours import Module, imports_in
from warpsmith.context.reference import as_written, needed_for
from warpsmith.context.scopes import Variables
from warpsmith.errors import BrokenContext


@dataclass(frozen=True)
class _Piece:
    module: Module
    written: ast.stmt
    resolved: ast.stmt


def linked(modules: Sequence[Module], module: str, function: str) -> tuple[str, str]:
    """The function's name in that text, and the text."""
    variables = Variables(modules)
    wanted = variables.member(module, function)
    pieces = [
        _Piece(module, written, resolved)
        for module, written in _in_running_order(variables)
        for resolved in variables.rewritten(module.name, written)
    ]
    used = {name for piece in pieces for name in _names(piece.resolved) if ":" in name}
    installed = {name for name in used if name.partition(":")[0] not in variables.modules}
    needed = set(needed_for([piece.resolved for piece in pieces], wanted, installed))
    kept = [piece for piece in pieces if piece.resolved in needed]
    kept.sort(key=lambda piece: not ast.unparse(piece.written).startswith("from __future__"))
    for piece in kept:
        _refuse_bare_modules(piece)
    for each in modules:
        refuse_redefinitions([p.written for p in kept if p.module is each], each.filename)
    names = _plain_names(kept, wanted)
    return names[wanted], _joined(variables, kept, names)


def _joined(variables: Variables, kept: Sequence[_Piece], names: Mapping[str, str]) -> str:
    parts: list[str] = []
    for piece in kept:
        (new,) = variables.rewritten(piece.module.name, piece.written, names.__getitem__)
        is_import = isinstance(new, ast.Import | ast.ImportFrom)
        if not is_import and ast.dump(new) == ast.dump(piece.written):
            parts.append(as_written(piece.module.text, piece.written))  # with its comments
        elif not (is_import and f"{ast.unparse(new)}\n" in parts):
            parts.append(as_written(source := ast.unparse(new), ast.parse(source).body[0]))
    return "".join(parts).lstrip("\n")


def _in_running_order(variables: Variables) -> Iterator[tuple[Module, ast.stmt]]:
    """A module that a function imports comes before it, unless it needs one that is under way."""
    seen: set[str] = set()

    def imported(module: Module, statement: ast.stmt, in_functions: bool) -> list[str]:
        names = (n for s in imports_in(statement, in_functions) for n in module.imported_by(s))
        return [name for name in names if name in variables.modules]

    def reaches(start: str, under_way: set[str]) -> bool:
        names = [start]
        for name in names:
            for statement in variables.statements(name):
                names += set(imported(variables.modules[name], statement, False)) - set(names)
        return bool(under_way.intersection(names))

    def visit(name: str, under_way: set[str]) -> Iterator[tuple[Module, ast.stmt]]:
        if name in seen:
            return
        seen.add(name)
        module, under_way = variables.modules[name], under_way | {name}
        for statement in variables.statements(name):
            at_once = imported(module, statement, False)
            for other in imported(module, statement, True):
                if other in at_once or not (other in seen or reaches(other, under_way)):
                    yield from visit(other, under_way)
            yield module, statement

    for name in sorted(variables.modules):  # the user's file is the first
        yield from visit(name, set())


def _plain_names(kept: Sequence[_Piece], wanted: str) -> dict[str, str]:
    """A variable keeps its name, unless another has it, or it would hide or be hidden."""
    mentions = [_names(piece.resolved) for piece in kept]
    taken = {name for names in mentions for name in names if name in vars(builtins)}
    plain: dict[str, str] = {}
    for variable in (wanted, *(name for names in mentions for name in names if ":" in name)):
        if variable not in plain:
            module, _, name = variable.partition(":")
            nearby = {each for names in mentions if variable in names for each in names}
            while name in taken or name in nearby:
                name = f"{module.rpartition('.')[2] or 'context'}_{name}"
            plain[variable] = name
            taken.add(name)
    return plain


def _names(statement: ast.stmt) -> list[str]:
    """Of variables, parameters and definitions."""
    found: list[str] = []
    for node in ast.walk(statement):
        match node:
            case ast.Name(id=name) | ast.arg(arg=name) | ast.alias(asname=str(name)):
                found.append(name)
            case ast.Global(names=names):
                found += names
            case _ if isinstance(own := vars(node).get("name"), str):
                found.append(own.partition(".")[0] if ":" not in own else own)
    return found


def _refuse_bare_modules(piece: _Piece) -> None:
    for node in ast.walk(piece.resolved):
        if isinstance(node, ast.Name) and node.id.endswith(":"):
            raise BrokenContext(
                f"{piece.module.filename}, line {node.lineno}: this uses the module {node.id[:-1]} "
                "itself, but an exported file holds only what is read from it by name. "
                f"Write {node.id[:-1]}.NAME, or import the name."
            )
