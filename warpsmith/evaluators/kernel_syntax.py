"""Gives Python's own syntax, in an interpreted kernel, the meaning that Triton's compiler gives it.

The interpreter runs a kernel as Python, where a block is always true: `a and b` would be `b`.
"""

import ast
import sys
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import triton.language as tl
from triton.runtime import interpreter

_THIS_MODULE = "_warpsmith_syntax"


def mend_syntax() -> None:
    transformer = interpreter.FunctionRewriter.ast_transformer
    transformer.visit_Module = lambda module: transformer.generic_visit(_Rewriter().visit(module))
    vars(interpreter)[_THIS_MODULE] = sys.modules[__name__]  # kernels are given its globals


def scalar(value: float, dtype: Any) -> Any:
    return tl.tensor(getattr(interpreter.interpreter_builder, f"get_{dtype.name}")(value), dtype)


class _Rewriter(ast.NodeTransformer):
    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        nothing = ast.arguments([], [], None, [], [], None, [])
        operands = [ast.Lambda(nothing, self.visit(value)) for value in node.values]
        return _call(_connect, ast.Constant(isinstance(node.op, ast.Or)), *operands)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return _call(_negate, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name):
            node.func = _call(_resolve, node.func)
        return node

    def visit_For(self, node: ast.For) -> ast.stmt:
        loop = node.iter
        if isinstance(loop, ast.Call) and not ast.unparse(loop.func).endswith("static_range"):
            node.iter = _call(_count, *loop.args)
            node.iter.keywords = loop.keywords
        self.generic_visit(node)
        return node


def _call(helper: Callable[..., Any], *arguments: ast.expr) -> ast.Call:
    function = ast.Attribute(ast.Name(_THIS_MODULE, ast.Load()), helper.__name__, ast.Load())
    return ast.Call(function, list(arguments), [])


def _connect(is_or: bool, *operands: Callable[[], Any]) -> Any:
    """Only a constant cuts the evaluation short."""
    tensors = []
    for operand in operands:
        if isinstance(value := operand(), tl.tensor):
            tensors.append(value)
        elif bool(value) == is_or:
            return value
    semantic = interpreter.interpreter_semantic
    return reduce(semantic.logical_or if is_or else semantic.logical_and, tensors or [value])


def _negate(value: Any) -> Any:
    return value == 0 if isinstance(value, tl.tensor) else not value


def _resolve(function: Any) -> Any:
    if function is min or function is max:
        return partial(_extreme, function)
    if tl.core.is_builtin(function):  # imported by name, where the interpreter patches nothing
        return partial(function, _semantic=interpreter.interpreter_semantic)
    return function


def _extreme(function: Any, *values: Any, **named: Any) -> Any:
    if not any(isinstance(value, tl.tensor) for value in values):
        return function(*values)
    return reduce(partial(tl.minimum if function is min else tl.maximum, **named), values)


def _count(arg1: Any, arg2: Any = None, step: Any = None, **_hints: Any) -> Iterator[Any]:
    """A loop's variable is a tensor, with C's division. The names are those of `tl.range`."""
    start, end = (0, arg1) if arg2 is None else (arg1, arg2)
    bounds = (start, end, 1 if step is None else step)
    semantic = interpreter.interpreter_semantic
    dtype = reduce(semantic.integer_promote_impl, (semantic.to_tensor(b).dtype for b in bounds))
    return (scalar(index, dtype) for index in range(*bounds))
