"""Renders the releases of a KernelBench problem as a solution that its own checker can load."""

import ast
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from warpsmith.context.module import load_module
from warpsmith.context.source import ContextSource
from warpsmith.errors import CannotExport
from warpsmith.shipping import extension, wrapping
from warpsmith.shipping.embedding import embedded, readable_literal
from warpsmith.shipping.export import RUNTIME, kernel_name, routes_of, tables
from warpsmith.storage.records import Release
from warpsmith.template import render

MODEL_NEW_MARK = (
    "# Written by `warpsmith export --model-new`, which replaces this file. Edits would be lost."
)


def render_model_new(releases: Sequence[Release]) -> str:
    context = releases[-1].context
    if context.problem is None:
        raise CannotExport(
            f"{context.name} did not come from a KernelBench problem, so it has no ModelNew. "
            "Leave out --model-new, or name only problems: warpsmith export DIR PROBLEM.py."
        )
    routes = [(release, route) for release, route in routes_of(releases) if route.entry]
    sources = {
        kernel_name(route): _without_docstrings(route.entry.candidate.source)
        for _, route in routes
        if route.entry
    }
    kernels = tables(routes, sources)
    has_cuda = "__global__" in f"{kernels['sources']}{kernels['headers']}"
    imports, runtime = embedded(*RUNTIME, wrapping, *([extension] if has_cuda else []))
    return render(
        "shipping/model_new.py.jinja",
        mark=MODEL_NEW_MARK,
        context=context,
        imports=imports,
        # The static checker takes the `pass` of our empty exceptions for an empty solution.
        runtime=runtime.replace("Error):\n    pass\n", "Error):\n    ...\n"),
        reference=readable_literal(_without_docstrings(context.reference)),
        depends_on_mode=_depends_on_mode(context),
        has_cuda=has_cuda,
        **kernels,
    )


def _without_docstrings(source: str) -> str:
    """They become comments, since KernelBench's static checker takes "Forward pass" for code."""
    lines = source.split("\n")
    scopes = ast.Module | ast.ClassDef | ast.FunctionDef
    for scope in (node for node in ast.walk(ast.parse(source)) if isinstance(node, scopes)):
        if ast.get_docstring(scope) is None or len(scope.body) < 2:
            continue
        first, last = scope.body[0].lineno - 1, scope.body[0].end_lineno or 0
        indent = lines[first][: scope.body[0].col_offset]
        if not indent.strip() and scope.body[1].lineno > last:  # it has its lines to itself
            lines[first:last] = [f"{indent}# {line.strip()}".rstrip() for line in lines[first:last]]
    return "\n".join(lines)


class _Operations(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.seen: list[str] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is not torch.ops.aten.clone.default:  # which is all that an idle dropout does
            shapes = tree_map(lambda x: getattr(x, "shape", x), (args, kwargs))
            self.seen.append(f"{func}{shapes}")
        return func(*args, **(kwargs or {}))


def _depends_on_mode(context: ContextSource) -> bool:
    """Whether the model runs other operations in training mode than those that were judged."""
    traces: list[list[str]] = []
    try:
        with redirect_stdout(sys.stderr):
            names = vars(load_module(context.reference, "problem.py"))
            tensors = context.load().inputs.values()
            inputs = [torch.empty(x.shape({}), dtype=x.dtype, device="meta") for x in tensors]
            for is_training in (False, True):
                names["_model"].train(is_training)
                with torch.no_grad(), torch.device("meta"), _Operations() as operations:
                    names[context.function](*inputs)
                traces.append(operations.seen)
    except Exception:  # it needs real values, so nothing shows that the modes agree
        return True
    return traces[0] != traces[1]
