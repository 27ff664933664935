"""Cuts the reference out of a context file, as source that stands alone."""

import ast
from collections.abc import Mapping, Sequence

from warpsmith.errors import BrokenContext

_SCOPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_IMPORTS = ast.Import | ast.ImportFrom
_NEVER = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")

_Functions = Mapping[str, ast.FunctionDef]


def reference_source(text: str, function: str) -> str:
    """The top-level statements that `function` depends on, as they were written."""
    statements = statements_of(text)
    imported = {name for s in statements if isinstance(s, _IMPORTS) for name in _bound(s)}
    kept = needed_for(statements, function, imported)
    refuse_warpsmith(kept, function, any("context" in _mentioned(each) for each in kept))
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
    functions = {s.name: s for s in statements if isinstance(s, ast.FunctionDef)}
    serves = {s: _bound(s) | (_changed(s, functions) - imported) for s in statements}
    kept = set(filter(_always_serves, statements))
    needed = {name}.union(*map(_mentioned, kept))
    while found := [s for s in statements if s not in kept and serves[s] & needed]:
        kept.update(found)
        needed.update(*map(_mentioned, found))
    return [statement for statement in statements if statement in kept]


def refuse_warpsmith(statements: list[ast.stmt], function: str, uses_context: bool = False) -> None:
    if uses_context or "warpsmith" in imported_packages(ast.Module(statements, [])):
        raise BrokenContext(
            f"{function}() depends on warpsmith or on the context, but an exported file must "
            "stand alone. Move what it needs into plain top-level variables."
        )


def as_written(text: str, statement: ast.stmt) -> str:
    if not isinstance(statement, _SCOPES):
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


def _always_serves(statement: ast.stmt) -> bool:
    if "*" in _bound(statement):
        return "warpsmith" not in imported_packages(statement)
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return ast.unparse(statement.value.func).endswith("seed")  # weights may be drawn later
    return isinstance(statement, ast.ImportFrom) and statement.module == "__future__"


def _bound(node: ast.AST) -> set[str]:
    """The module-level names that a statement assigns."""
    if isinstance(node, _SCOPES):
        return {node.name}
    if isinstance(node, _IMPORTS):
        return {alias.asname or alias.name.partition(".")[0] for alias in node.names}
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return {node.id}
    if isinstance(node, ast.comprehension):
        return set()
    return set().union(*map(_bound, ast.iter_child_nodes(node)))


def _changed(node: ast.AST, functions: _Functions) -> set[str]:
    """The names whose objects a statement may alter, as in `T[0] = 1`, `T.sort()` or `fill(T)`."""
    if isinstance(node, _SCOPES):  # a decorator may enter it in a table
        callees = (d.func if isinstance(d, ast.Call) else d for d in node.decorator_list)
        return set().union(*(_changed_by(callee, functions) for callee in callees))
    if isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store):
        return _mentioned(node.value)
    if isinstance(node, ast.Global):
        return set(node.names)
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        if ast.unparse(node.value.func) == "print":
            return set()
        return _changed_by(node.value.func, functions) | _passed_names(node.value)
    return set().union(*(_changed(child, functions) for child in ast.iter_child_nodes(node)))


def _changed_by(callee: ast.expr, functions: _Functions) -> set[str]:
    """Besides its arguments."""
    if isinstance(callee, ast.Attribute):
        return _mentioned(callee.value)
    if not (function := functions.get(ast.unparse(callee))):
        return set()
    others = {name: each for name, each in functions.items() if each is not function}
    bodies = [s for f in ast.walk(function) if isinstance(f, ast.FunctionDef) for s in f.body]
    parameters = {node.arg for node in ast.walk(function) if isinstance(node, ast.arg)}
    shared = {n for g in ast.walk(function) if isinstance(g, ast.Global) for n in g.names}
    own = parameters.union(*map(_bound, bodies)) - shared
    return set().union(*(_changed(statement, others) for statement in bodies)) - own


def _passed_names(call: ast.Call) -> set[str]:
    return {argument.id for argument in call.args if isinstance(argument, ast.Name)}


def _mentioned(node: ast.AST) -> set[str]:
    """The names that a statement takes from the module, without a function's own locals."""
    names = {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
    if isinstance(node, ast.FunctionDef):
        parameters = {a.arg for a in ast.walk(node.args) if isinstance(a, ast.arg)}
        assigned = set().union(*map(_bound, node.body))
        shared = {n for g in ast.walk(node) if isinstance(g, ast.Global) for n in g.names}
        names = names - (parameters | assigned) | shared | _mentioned(node.args)
    return names
