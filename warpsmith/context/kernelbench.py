"""Translates a KernelBench problem file into a context file."""

import inspect
import re
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

import torch

from warpsmith.context.module import load_module
from warpsmith.context.problem import held_tensors
from warpsmith.context.renaming import vacated
from warpsmith.context.source import ContextSource, Problem, context_from
from warpsmith.context.tensor import dtype_name
from warpsmith.context.text import failing_line, summary
from warpsmith.context.variant import Variant
from warpsmith.errors import BadInput, BrokenContext
from warpsmith.template import render

# What the template defines after the problem.
_GENERATED = (
    *("context", "_torch", "_make", "_model", "_reference", "_PATHS", "_PLACES"),
    *("_path", "_owner", "_key", "_Integers", "_Tensor", "_ProblemContext"),
)


def read_problem(path: Path, text: str, variant: Variant) -> ContextSource:
    if variant.workloads or variant.batch_invariant:
        raise BadInput(f"{path} is a KernelBench problem, which names no axes. Edit its sizes.")
    dtype = vars(torch)[variant.dtype] if variant.dtype else None
    try:
        with redirect_stdout(sys.stderr):
            model, sample, on_meta = _look_at(load_module(text, str(path)))
    except (Exception, SystemExit) as error:
        cure = "A problem needs a working Model, get_inputs() and get_init_inputs()."
        if isinstance(error, ModuleNotFoundError):
            cure = "Install that package."
        place = failing_line(error, str(path))
        raise BrokenContext(f"{place}: {summary(error)}. {cure}") from error

    arguments = _argument_names(model, len(sample))
    given = dict(zip(arguments, sample, strict=True))
    scalars = {name: x for name, x in given.items() if not isinstance(x, torch.Tensor)}
    if odd := [x for x in scalars.values() if not isinstance(x, int | float)]:
        raise BrokenContext(
            f"{path}: get_inputs() gives a {type(odd[0]).__name__}. Use tensors and numbers."
        )
    tensors = {name: x for name, x in given.items() if name not in scalars}
    weights = {}
    for place, tensor in held_tensors(model).items():
        name = re.sub(r"\W", "_", place if place[0].isalpha() else f"layer_{place}")
        while name in tensors or name in scalars:
            name += "_"
        weights[name], tensors[name] = place, tensor

    suffix = dtype_name(dtype) if dtype else None
    translated = render(
        "context/kernelbench.py.jinja",
        text=vacated(text, _GENERATED)[0],
        name="_".join(filter(None, (re.sub(r"\W", "_", path.stem)[:88], suffix))),
        on_meta=on_meta,
        arguments=arguments,
        parameters=[*tensors, *(f"{name}={value!r}" for name, value in scalars.items())],
        weights=weights,
        tensors={
            name: (
                list(x.shape),
                dtype if dtype and x.is_floating_point() else x.dtype,
            )
            for name, x in tensors.items()
        },
    )
    problem = Problem(text=text, dtype=suffix, arguments=tuple(arguments), scalars=scalars)
    return context_from(translated, path, problem)


def _look_at(module: Any) -> tuple[torch.nn.Module, list[Any], bool]:
    """The model and its inputs, without memory unless making them needs real values."""

    def made(make: Any) -> tuple[Any, bool]:
        with suppress(RuntimeError, TypeError, ValueError), torch.device("meta"):
            return make(), True
        return make(), False

    model, on_meta = made(lambda: module.Model(*module.get_init_inputs()))
    return model, list(made(module.get_inputs)[0]), on_meta


def _argument_names(model: torch.nn.Module, count: int) -> list[str]:
    parameters = inspect.signature(model.forward).parameters.values()
    names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    return [*names, *(f"input_{number}" for number in range(len(names), count))][:count]
