"""Works out which module's variable each name means, and rewrites statements to say so.

A variable is written `module:name`, and a neighbour itself `module:`.
"""

import ast
import copy
import importlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from warpsmith.context.neighbours import Import, Module, imports_in

_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_COMPREHENSIONS = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_CAPTURES = ast.ExceptHandler | ast.MatchAs | ast.MatchStar


class _Origin(NamedTuple):
    module: str
    member: str = ""


_Bindings = dict[str, set[_Origin | None]]
"""What each name of a scope is imported as. None stands for any other assignment."""


class Variables:
    def __init__(self, modules: Iterable[Module]) -> None:
        self.modules = {module.name: module for module in modules}
        self._statements: dict[str, list[ast.stmt]] = {}
        self._globals: dict[str, _Bindings] = {}
        self._reassigned = {name for each in self.modules.values() for name in _reassigned(each)}

    def statements(self, module: str) -> list[ast.stmt]:
        """With `import *` spelled out, and an import for each name."""
        if module not in self._statements:
            self._statements[module] = []  # two modules may take * from each other
            written = self.modules[module].statements()
            for statement in (each for s in written for each in imports_in(s)):
                if isinstance(statement, ast.ImportFrom) and statement.names[0].name == "*":
                    origin = self.modules[module].absolute(statement.module, statement.level)
                    statement.names = [ast.alias(name) for name in self._exports(origin)]
            self._statements[module] = [each for s in written for each in _one_by_one(s)]
        return self._statements[module]

    def member(self, module: str, name: str, seen: frozenset[str] = frozenset()) -> str:
        own = f"{module}:{name}"
        if module not in self.modules or not name:
            return own
        if own not in seen and (origins := self.globals(module).get(name)):
            return self.imported(name, origins, seen | {own}) or own
        return f"{module}.{name}:" if f"{module}.{name}" in self.modules else own

    def imported(
        self, name: str, origins: set[_Origin | None], seen: frozenset[str] = frozenset()
    ) -> str | None:
        """The variable that a name stands for, if it is only ever imported, and from one place."""
        origin, *others = origins
        if origin is None or others:
            return None
        if origin.module in self.modules:
            source = self.member(*origin, seen)
            is_copy = origin.member in self._reassigned and not source.endswith(":")
            return None if is_copy else source  # an import keeps the value that it found
        return f"{'.'.join(filter(None, origin))}:{name}"

    def globals(self, module: str) -> _Bindings:
        if module not in self._globals:
            body = self.statements(module)
            found = self._globals[module] = _bindings(self.modules[module], body)
            for node in ast.walk(ast.Module(body, [])):
                for name in node.names if isinstance(node, ast.Global) else ():
                    found[name].add(None)
        return self._globals[module]

    def rewritten(
        self, module: str, statement: ast.stmt, naming: Callable[[str], str] = str
    ) -> list[ast.stmt]:
        """Without imports of neighbours, and with each variable called what `naming` says."""
        tree = ast.Module([copy.deepcopy(statement)], [])
        _Rewriter(self, self.modules[module], naming).visit(tree)
        return [s for s in ast.fix_missing_locations(tree).body if not isinstance(s, ast.Pass)]

    def _exports(self, module: str) -> list[str]:
        names: Iterable[str] = ()
        if module in self.modules:
            body = self.statements(module)
            names = _bindings(self.modules[module], body)
            for statement in (s for s in body if ast.unparse(s).startswith("__all__ = ")):
                with suppress(ValueError):
                    return list(ast.literal_eval(vars(statement)["value"]))
        else:
            with suppress(ImportError):
                names = vars(importlib.import_module(module))
                if "__all__" in names:
                    return list(names["__all__"])
        return [name for name in names if not name.startswith("_")]


class _Rewriter(ast.NodeTransformer):
    def __init__(self, variables: Variables, module: Module, naming: Callable[[str], str]) -> None:
        self._variables, self._module, self._naming = variables, module, naming
        self._scopes: list[tuple[Mapping[str, str | None], bool]] = []
        """What the names of each enclosing scope mean, and whether it is a class."""

    def visit(self, node: Any) -> Any:
        if isinstance(node, _DEFINITIONS | _CAPTURES) and node.name:
            node.name = self._called(self._meaning(node.name, is_stored=True))
        if isinstance(node, ast.Global):
            node.names = [self._called(self._global(name)) for name in node.names]
        if isinstance(node, ast.Name | ast.Attribute) and (meaning := self._meaning_of(node)):
            return ast.copy_location(ast.Name(self._called(meaning), node.ctx), node)
        if isinstance(node, Import):
            return [new for s in _one_by_one(node) for new in self._import(s)] or ast.Pass()
        if isinstance(node, _FUNCTIONS | ast.ClassDef):
            return self._definition(node)
        if isinstance(node, _COMPREHENSIONS):
            first = self.visit(node.generators[0].iter)  # it is evaluated outside
            node.generators[0].iter = ast.Constant(None)
            with self._inside(self._locals([each.target for each in node.generators])):
                self.generic_visit(node)
            node.generators[0].iter = first
            return node
        return self.generic_visit(node)

    def _definition(self, node: Any) -> Any:
        """Decorators, defaults and bases belong to the scope around it."""
        body, node.body = node.body, []
        self.generic_visit(node)
        block = ast.Module(body if isinstance(body, list) else [body], [])
        if isinstance(node, ast.ClassDef):
            so_far: dict[str, str | None] = {}  # in `size = size`, the second is a global
            with self._inside(so_far, is_class=True):
                for statement in body:
                    bound = list(_bindings(self._module, [statement]))
                    node.body += self.visit(ast.Module([statement], [])).body
                    so_far |= {name: name for name in bound}
            return node
        parameters = [each for each in ast.iter_child_nodes(node.args) if isinstance(each, ast.arg)]
        with self._inside(self._locals([*parameters, *block.body])):
            self.generic_visit(block)
        kept = [s for s in block.body if not isinstance(s, ast.Pass)] or block.body[:1]
        node.body = kept if isinstance(body, list) else kept[0]
        return node

    def _import(self, statement: Any) -> list[ast.stmt]:
        ((name, (origin,)),) = _bindings(self._module, [statement]).items()
        assert origin
        meaning, alias = self._meaning(name, is_stored=True), statement.names[0]
        if origin.module in self._variables.modules:
            source = self._variables.member(*origin)
            if source == meaning:
                return []
            value: ast.expr = ast.Name(self._called(source), ast.Load())
        elif origin.module == "__future__" or self._called(meaning) == name:
            return [statement]
        elif alias.asname or "." not in alias.name:
            alias.asname = self._called(meaning)
            return [statement]
        else:  # `import a.b as c` would bind b, and not a
            value = ast.Call(ast.Name("__import__", ast.Load()), [ast.Constant(alias.name)], [])
        assignment = ast.Assign([ast.Name(self._called(meaning), ast.Store())], value)
        return [ast.copy_location(assignment, statement)]

    def _locals(self, nodes: list[Any]) -> dict[str, str | None]:
        """None sends a name straight to the module."""
        found: dict[str, str | None] = {}
        for name, origins in _bindings(self._module, nodes).items():
            is_ours = all(each and each.module in self._variables.modules for each in origins)
            found[name] = (is_ours and self._variables.imported(name, origins)) or name
        for node in (each for root in nodes for each in _in_scope(root)):
            found |= dict.fromkeys(node.names if isinstance(node, ast.Global) else ())
        return found

    @contextmanager
    def _inside(self, names: Mapping[str, str | None], is_class: bool = False) -> Iterator[None]:
        outer = self._scopes
        self._scopes = [(names, is_class), *(scope for scope in outer if not scope[1])]
        yield
        self._scopes = outer

    def _meaning_of(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Name):
            return self._meaning(node.id, isinstance(node.ctx, ast.Store))
        # Inside a function, assigning to a neighbour's variable would make a local of it.
        if isinstance(node, ast.Attribute) and (isinstance(node.ctx, ast.Load) or not self._scopes):
            owner = self._meaning_of(node.value) or ""
            return self._variables.member(owner[:-1], node.attr) if owner.endswith(":") else None
        return None

    def _meaning(self, name: str, is_stored: bool) -> str:
        for names, is_class in self._scopes:
            if name in names or (is_class and is_stored):
                return names.get(name, name) or self._global(name)
        return self._global(name)

    def _global(self, name: str) -> str:
        is_bound = name in self._variables.globals(self._module.name)
        return self._variables.member(self._module.name, name) if is_bound else name

    def _called(self, meaning: str) -> str:
        return self._naming(meaning) if ":" in meaning else meaning


def _reassigned(module: Module) -> Iterator[str]:
    """The names that it may assign in a module that has finished running."""
    for node in ast.walk(ast.Module(module.statements(), [])):
        if isinstance(node, ast.Global):
            yield from node.names
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield from [node.attr] if ast.unparse(node.value) != "self" else []


def _one_by_one(statement: ast.stmt) -> Iterator[ast.stmt]:
    if not isinstance(statement, Import):
        yield statement
        return
    for alias in statement.names:
        single = copy.copy(statement)
        single.names = [alias]
        yield single


def _in_scope(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, _FUNCTIONS | ast.ClassDef | ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _in_scope(child)


def _bindings(module: Module, nodes: Iterable[ast.AST]) -> _Bindings:
    found: _Bindings = defaultdict(set)
    for node in (each for root in nodes for each in _in_scope(root)):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            found[node.id].add(None)
        elif isinstance(node, ast.arg):
            found[node.arg].add(None)
        elif isinstance(node, _DEFINITIONS | _CAPTURES) and node.name:
            found[node.name].add(None)
        elif isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                found[alias.asname or top].add(_Origin(alias.name if alias.asname else top))
        elif isinstance(node, ast.ImportFrom):
            origin = module.absolute(node.module, node.level)
            for alias in node.names:
                found[alias.asname or alias.name].add(_Origin(origin, alias.name))
    return found
