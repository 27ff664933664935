"""Which of a module's names a statement assigns, and which it uses."""

import ast
from collections.abc import Iterable

SCOPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
IMPORTS = ast.Import | ast.ImportFrom
_COMPREHENSIONS = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def bound(node: ast.AST) -> set[str]:
    """The names that a statement assigns in its own scope."""
    if isinstance(node, SCOPES):
        return {node.name}
    if isinstance(node, IMPORTS):
        return {alias.asname or alias.name.partition(".")[0] for alias in node.names}
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return {node.id}
    if isinstance(node, ast.comprehension):
        return set()
    return set().union(*map(bound, ast.iter_child_nodes(node)))


def parameters(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> set[str]:
    return {each.arg for each in ast.iter_child_nodes(function.args) if isinstance(each, ast.arg)}


def declared_global(node: ast.AST) -> set[str]:
    return {name for each in ast.walk(node) if isinstance(each, ast.Global) for name in each.names}


def mentioned(node: ast.AST) -> set[str]:
    """The names that a statement takes from the module, without those of its inner scopes."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Name):
        return {node.id}
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        body = node.body if isinstance(node.body, list) else [node.body]
        inner = _in_all(body) - parameters(node).union(*map(bound, body))
        return inner | declared_global(node) | _in_all(c for c in children if c not in body)
    if isinstance(node, ast.ClassDef):
        names = _in_all(child for child in children if child not in node.body)
        so_far: set[str] = set()
        for statement in node.body:
            names |= _in_a_class(statement, so_far)
            is_sure = isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value
            so_far |= bound(statement) if is_sure else set()
        return names
    if isinstance(node, _COMPREHENSIONS):
        own = set().union(*(bound(each.target) for each in node.generators))
        return _in_all(children) - own | mentioned(node.generators[0].iter)
    return _in_all(children)


def _in_a_class(node: ast.AST, attributes: set[str]) -> set[str]:
    """Its methods do not see its attributes, and in `size = size` the second is a global."""
    if isinstance(node, SCOPES | ast.Lambda | _COMPREHENSIONS | ast.AugAssign):
        return mentioned(node)
    if isinstance(node, ast.Name):
        return {node.id} - attributes if isinstance(node.ctx, ast.Load) else set()
    return set().union(*(_in_a_class(child, attributes) for child in ast.iter_child_nodes(node)))


def _in_all(nodes: Iterable[ast.AST]) -> set[str]:
    return set().union(*map(mentioned, nodes))
