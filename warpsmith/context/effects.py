"""Which variables' objects a statement may alter, also through an alias or a call.

Where it cannot tell, it errs towards a change, which only keeps a statement too many.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from warpsmith.context.names import SCOPES, bound, declared_global, parameters

# Of containers and of torch.nn.Module. A tensor's end in an underscore.
_ALTERING = {
    *("pop", "popitem", "setdefault", "update", "append", "extend", "insert", "remove", "clear"),
    *("eval", "train", "apply", "load_state_dict"),
}
# In place on a module. Inside a function they are mostly a tensor's, and so do not count there.
_CASTS = {"to", "half", "bfloat16", "float", "double", "cuda", "cpu"}

Aliases = dict[str, set[str]]
"""For each name, those whose objects it may be, hold or be a part of."""


class _Summary(NamedTuple):
    """Of a call of a function."""

    changed: frozenset[str] = frozenset()
    changes_arguments: bool = False
    returned: frozenset[str] = frozenset()


class Effects:
    def __init__(self, statements: Sequence[ast.stmt], imported: set[str]) -> None:
        """A call such as `torch.zeros(1)` is not taken to change what is `imported`."""
        self._imported = imported
        self._definitions = {s.name for s in statements if isinstance(s, SCOPES)}
        self._functions: dict[str, list[ast.FunctionDef]] = defaultdict(list)
        """By what a call spells: `f`, `Class`, or `.method` of any class."""
        self._summaries: dict[ast.FunctionDef, _Summary] = {}
        for statement in statements:
            if isinstance(statement, ast.FunctionDef):
                self._functions[statement.name].append(statement)
            elif isinstance(statement, ast.ClassDef):
                for method in (s for s in statement.body if isinstance(s, ast.FunctionDef)):
                    key = statement.name if method.name == "__init__" else f".{method.name}"
                    self._functions[key].append(method)

    def aliases(self, statements: Iterable[ast.stmt]) -> Aliases:
        found: Aliases = defaultdict(set)
        for node in (each for statement in statements for each in _run_with(statement)):
            match node:
                case ast.Assign(targets=targets, value=value):
                    pass
                case (
                    ast.AnnAssign(target=target, value=ast.expr() as value)
                    | ast.NamedExpr(target=target, value=value)
                    | ast.For(target=target, iter=value)
                    | ast.comprehension(target=target, iter=value)
                    | ast.withitem(optional_vars=ast.expr() as target, context_expr=value)
                ):
                    targets = [target]
                case _:
                    continue
            for name in self._roots(*targets) - {"self"}:  # or making an object would be an edit
                found[name] |= self._roots(value) - self._imported
        return found

    def changed(self, statement: ast.stmt, aliases: Aliases, is_top: bool = True) -> set[str]:
        """As in `T[0] = 1`, `T.sort()`, `fill(T)`, or `t[0] = 1` after `t = T`."""
        names = set().union(*(self._changed_at(node, is_top) for node in _run_with(statement)))
        return _reached(names - self._imported, aliases)

    def _changed_at(self, node: ast.AST, is_top: bool) -> set[str]:
        match node:
            case ast.Subscript() | ast.Attribute() if not isinstance(node.ctx, ast.Load):
                return self._roots(node.value)
            case ast.AugAssign(target=target):
                return self._roots(target)
            case ast.Global(names=names):
                return set(names)
            case ast.Expr(value=ast.Call() as call) if ast.unparse(call.func) != "print":
                return self._receiver(call.func) | self._arguments(call)  # or why call it?
            case ast.Call(func=callee):
                summary = self._summary(callee)
                method = callee.attr if isinstance(callee, ast.Attribute) else ""
                is_in_place = (method.endswith("_") and method[0] != "_") or ast.unparse(
                    callee
                ) == "setattr"
                if summary.changes_arguments or is_in_place:
                    return self._receiver(callee) | self._arguments(node) | summary.changed
                alters = method in _ALTERING or (is_top and method in _CASTS)
                return (self._receiver(callee) if alters else set()) | summary.changed
        if isinstance(node, SCOPES):  # a decorator may enter it in a table
            callees = [d.func if isinstance(d, ast.Call) else d for d in node.decorator_list]
            return set().union(*(self._receiver(c) | self._summary(c).changed for c in callees))
        return set()

    def _roots(self, *nodes: ast.AST) -> set[str]:
        """The names whose objects these values may be, hold or be a part of."""
        names: set[str] = set()
        for node in nodes:
            match node:
                case ast.Name(id=name):
                    names.add(name)
                case ast.Subscript(value=whole):
                    names |= self._roots(whole)
                case ast.Call(func=callee):
                    given = self._receiver(callee) | self._arguments(node)
                    names |= given - self._definitions | self._summary(callee).returned
                case ast.BinOp(op=op) if not isinstance(op, ast.Add):  # which also joins lists
                    pass
                case ast.Lambda() | ast.Compare() | ast.JoinedStr():
                    pass
                case _:
                    names |= self._roots(*ast.iter_child_nodes(node))
        return names

    def _receiver(self, callee: ast.expr) -> set[str]:
        return self._roots(callee.value) if isinstance(callee, ast.Attribute) else set()

    def _arguments(self, call: ast.Call) -> set[str]:
        return self._roots(*call.args, *call.keywords)

    def _summary(self, callee: ast.expr) -> _Summary:
        key = f".{callee.attr}" if isinstance(callee, ast.Attribute) else ast.unparse(callee)
        found = [self._summarized(function) for function in self._functions.get(key, ())]
        return _Summary(
            frozenset().union(*(each.changed for each in found)),
            any(each.changes_arguments for each in found),
            frozenset().union(*(each.returned for each in found)),
        )

    def _summarized(self, function: ast.FunctionDef) -> _Summary:
        if function not in self._summaries:
            self._summaries[function] = _Summary()  # it may call itself
            inner = [f for f in ast.walk(function) if isinstance(f, ast.FunctionDef)]
            body = [statement for each in inner for statement in each.body]
            own = set().union(*map(parameters, inner), *map(bound, body))
            own -= declared_global(function)
            aliases = self.aliases(body)
            changed = set().union(*(self.changed(s, aliases, is_top=False) for s in body))
            exits = (n for n in ast.walk(function) if isinstance(n, ast.Return | ast.Yield))
            returned = _reached(self._roots(*exits), aliases)
            if function.name == "__init__":  # whose object is new
                changed -= {each.arg for each in function.args.args[:1]}
            self._summaries[function] = _Summary(
                frozenset(changed - own),
                bool(changed & parameters(function)),
                frozenset(returned - own),
            )
        return self._summaries[function]


def _run_with(node: ast.AST) -> Iterator[ast.AST]:
    """Without the bodies of definitions."""
    yield node
    if not isinstance(node, SCOPES | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _run_with(child)


def _reached(names: set[str], aliases: Aliases) -> set[str]:
    while more := set().union(*(aliases.get(name, ()) for name in names)) - names:
        names = names | more
    return names
