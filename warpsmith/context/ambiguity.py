"""Refuses what Python would settle in silence, by letting the last of two win."""

import ast
from collections.abc import Sequence

from warpsmith.errors import BrokenContext


def refuse_repeated_keys(statements: Sequence[ast.stmt], filename: str) -> None:
    for literal in (n for s in statements for n in ast.walk(s) if isinstance(n, ast.Dict)):
        seen = set()
        for key in (key for key in literal.keys if isinstance(key, ast.Constant)):
            if key.value in seen:
                raise BrokenContext(
                    f"{filename}, line {key.lineno}: this dict has the key {key.value!r} twice. "
                    "Remove or rename one."
                )
            seen.add(key.value)


def refuse_redefinitions(statements: Sequence[ast.stmt], filename: str) -> None:
    earlier: dict[str, tuple[int, str | None]] = {}
    for statement in statements:
        for name, origin in _defined(statement).items():
            if name in earlier and (origin is None or origin != earlier[name][1]):
                raise BrokenContext(
                    f"{filename}, line {statement.lineno}: {name} is defined here and on line "
                    f"{earlier[name][0]}. Remove or rename one."
                )
            earlier[name] = statement.lineno, origin


def _defined(statement: ast.stmt) -> dict[str, str | None]:
    """With where each is imported from. It leaves out what builds on an earlier definition."""
    match statement:
        case ast.FunctionDef(name=name, decorator_list=uses) if name != "_":
            is_overload = any(ast.unparse(each).endswith("overload") for each in uses)
            return {} if is_overload or _mentions(uses, name) else {name: None}
        case ast.ClassDef(name=name, bases=uses):
            return {} if _mentions(uses, name) else {name: None}
        case ast.Assign(targets=[ast.Name(id="context")], value=ast.Call() as value):
            return {} if _mentions([value], "context") else {"context": None}
        case ast.ImportFrom(module=module, names=aliases):
            named = (alias for alias in aliases if alias.name != "*" and "lineno" in vars(alias))
            return {alias.asname or alias.name: f"{module}.{alias.name}" for alias in named}
    return {}


def _mentions(nodes: Sequence[ast.expr], name: str) -> bool:
    return any(isinstance(n, ast.Name) and n.id == name for node in nodes for n in ast.walk(node))
