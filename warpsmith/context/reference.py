"""Cuts the reference out of a context file, as source that stands alone."""

import ast
from collections.abc import Sequence

from warpsmith.context.effects import Effects
from warpsmith.context.names import IMPORTS, SCOPES, bound, mentioned
from warpsmith.errors import BrokenContext

_NEVER = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")


def reference_source(text: str, function: str) -> str:
    """The top-level statements that `function` depends on, as they were written."""
    statements = statements_of(text)
    imported = {name for s in statements if isinstance(s, IMPORTS) for name in bound(s)}
    kept = needed_for(statements, function, imported)
    refuse_warpsmith(kept, function, any("context" in mentioned(each) for each in kept))
    return "".join(as_written(text, statement) for statement in kept).lstrip("\n")


def statements_of(text: str) -> list[ast.stmt]:
    """Those that run when it is imported."""
    return [
        each
        for each in ast.parse(text).body
        if not (isinstance(each, ast.If) and ast.unparse(each.test) in _NEVER and not each.orelse)
    ]


def needed_for(statements: Sequence[ast.stmt], name: str, imported: set[str]) -> list[ast.stmt]:
    """A call such as `torch.zeros(1)` is not taken to change what is `imported`."""
    effects, describing = Effects(statements, imported), _describing_the_context(statements)
    others = [statement for statement in statements if statement not in describing]
    aliases = effects.aliases(others)
    serves = {s: bound(s) for s in describing}
    serves |= {s: bound(s) | effects.changed(s, aliases) for s in others}
    kept = set(filter(_always_serves, statements))
    needed = {name}.union(*map(mentioned, kept))
    while found := [s for s in statements if s not in kept and serves[s] & needed]:
        kept.update(found)
        needed.update(*map(mentioned, found))
    return [statement for statement in statements if statement in kept]


def refuse_warpsmith(statements: list[ast.stmt], function: str, uses_context: bool = False) -> None:
    if uses_context or "warpsmith" in imported_packages(ast.Module(statements, [])):
        raise BrokenContext(
            f"{function}() depends on warpsmith or on the context, but an exported file must "
            "stand alone. Move what it needs into plain top-level variables."
        )


def as_written(text: str, statement: ast.stmt) -> str:
    if not isinstance(statement, SCOPES):
        # Before Python 3.12, ast.get_source_segment walks through all the text each time.
        lines = text.encode().split(b"\n")[statement.lineno - 1 : statement.end_lineno]
        lines[-1] = lines[-1][: statement.end_col_offset]
        return b"\n".join(lines)[statement.col_offset :].decode() + "\n"
    first = min(node.lineno for node in (statement, *statement.decorator_list))
    return "\n\n" + "\n".join(text.split("\n")[first - 1 : statement.end_lineno]) + "\n"


def imported_packages(tree: ast.AST) -> set[str]:
    modules = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules.append(node.module or "")
    return {module.partition(".")[0] for module in modules}


def _describing_the_context(statements: Sequence[ast.stmt]) -> set[ast.stmt]:
    """Assignments such as `context = Context(f, ...)`, which only read what they are given."""
    names: set[str] = set()
    found: set[ast.stmt] = set()
    for statement in statements:
        is_import = isinstance(statement, IMPORTS) and "warpsmith" in imported_packages(statement)
        if is_import or mentioned(statement) & names:
            names |= {"Context"} if "*" in bound(statement) else bound(statement)
            if isinstance(statement, ast.Assign | ast.AnnAssign) and bound(statement):
                found.add(statement)
    return found


def _always_serves(statement: ast.stmt) -> bool:
    if "*" in bound(statement):
        return "warpsmith" not in imported_packages(statement)
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return ast.unparse(statement.value.func).endswith("seed")  # weights may be drawn later
    return isinstance(statement, ast.ImportFrom) and statement.module == "__future__"
