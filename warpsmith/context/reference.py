"""Cuts the reference out of a context file, as source that stands alone."""

import ast

from warpsmith.errors import BrokenContext

_SCOPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_IMPORTS = ast.Import | ast.ImportFrom


def reference_source(text: str, function: str) -> str:
    """The top-level statements that `function` depends on, as they were written."""
    statements = ast.parse(text).body
    imported = {name for s in statements if isinstance(s, _IMPORTS) for name in _bound(s)}
    needed = {function}
    kept: list[ast.stmt] = []
    while found := [s for s in statements if s not in kept and _serves(s, needed, imported)]:
        kept += found
        needed.update(*map(_mentioned, found))
    if "context" in needed or "warpsmith" in imported_packages(ast.Module(kept, [])):
        raise BrokenContext(
            f"{function}() depends on warpsmith or on the context, but an exported file must "
            "stand alone. Move what it needs into plain top-level variables."
        )
    lines = text.split("\n")
    source = ""
    for statement in (s for s in statements if s in kept):
        if isinstance(statement, _SCOPES):
            first = min(node.lineno for node in (statement, *statement.decorator_list))
            source += "\n\n" + "\n".join(lines[first - 1 : statement.end_lineno]) + "\n"
        else:
            source += f"{ast.get_source_segment(text, statement)}\n"
    return source.lstrip("\n")


def imported_packages(tree: ast.AST) -> set[str]:
    modules = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules.append(node.module or "")
    return {module.partition(".")[0] for module in modules}


def _serves(statement: ast.stmt, needed: set[str], imported: set[str]) -> bool:
    bound = _bound(statement)
    if "*" in bound:
        return "warpsmith" not in imported_packages(statement)
    if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
        return True
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        callee = ast.unparse(statement.value.func)
        if callee.endswith("seed"):  # later statements may draw weights
            return True
    return bool(bound & needed or _changed(statement) & (needed - imported))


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


def _changed(node: ast.AST) -> set[str]:
    """The names whose objects a statement may alter, as in `T[0] = 1`, `T.sort()` or `fill(T)`."""
    if isinstance(node, _SCOPES):
        return set()
    if isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store):
        return _mentioned(node.value)
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        callee = node.value.func
        if not isinstance(callee, ast.Attribute):
            return set() if ast.unparse(callee) == "print" else _passed_names(node.value)
        return _mentioned(callee.value) | _passed_names(node.value)
    return set().union(*map(_changed, ast.iter_child_nodes(node)))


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
