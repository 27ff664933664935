"""Puts modules and source text into generated files, which may not import warpsmith."""

import ast
import inspect
import re
from types import ModuleType


def readable_literal(text: str) -> str:
    """A string literal that keeps the text's lines."""
    escaped = "".join(c if c == "\n" or c in "'\"" else repr(c)[1:-1] for c in text)
    return "'''\\\n" + re.sub(r"'(?=''|'?\Z)", r"\\'", escaped) + "'''"


def embedded(*modules: ModuleType) -> tuple[str, str]:
    """Their imports and their code. What they import of warpsmith, the file must define."""
    plain: set[str] = set()
    named: dict[str, set[str]] = {}
    bodies = []
    for module in modules:
        text = inspect.getsource(module)
        imports = [s for s in ast.parse(text).body if isinstance(s, ast.Import | ast.ImportFrom)]
        for statement in imports:
            names = {alias.name for alias in statement.names}
            if isinstance(statement, ast.Import):
                plain |= names
            elif not str(statement.module).startswith("warpsmith"):
                named.setdefault(str(statement.module), set()).update(names)
        bodies.append("\n".join(text.split("\n")[imports[-1].end_lineno :]).strip())
    lines = [f"import {name}" for name in sorted(plain)]
    lines += [f"from {name} import {', '.join(sorted(named[name]))}" for name in sorted(named)]
    return "\n".join(lines), "\n\n\n".join(bodies)
