"""Moves a file's own variables out of the way of the code that a template puts after it."""

import ast
from collections.abc import Collection

from warpsmith.context.neighbours import Module
from warpsmith.context.scopes import Variables


def vacated(text: str, reserved: Collection[str]) -> tuple[str, dict[str, str]]:
    """The text without these top-level names, and the new name of each that it had."""
    variables = Variables([Module(name="", filename="", text=text)])
    renamed = {name: f"{name}_" for name in reserved if name in variables.globals("")}
    if not renamed:
        return text, {}
    for name in renamed:
        while renamed[name] in text:
            renamed[name] += "_"

    def naming(variable: str) -> str:
        name = variable.rpartition(":")[2]
        return renamed.get(name, name)

    body = [new for old in variables.statements("") for new in variables.rewritten("", old, naming)]
    return ast.unparse(ast.Module(body, [])), renamed
