"""Runs a reference on copies of its inputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from warpsmith.context.context import Context
from warpsmith.context.layout import Layout
from warpsmith.context.text import summary
from warpsmith.errors import InvalidTask
from warpsmith.evaluators.memory import is_out_of_memory, same_bits
from warpsmith.evaluators.outputs import shares_memory
from warpsmith.evaluators.placing import placed


class Unusable(Exception):
    """The reference itself has no sound answer for these inputs."""


@contextmanager
def blaming(part: str) -> Iterator[None]:
    """Around a context's own code: that part of its harness, or else the reference."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise
        fault = f"raises {summary(error)}"
        if "0 active drivers" in fault:
            fault = "launches a Triton kernel, which needs --device cuda"
        raise Unusable(f"{f'its {part}' if part else 'it'} {fault}") from error


@contextmanager
def required(part: str) -> Iterator[None]:
    """Around a part of the harness that must work for all inputs that have an answer."""
    try:
        with blaming(part):
            yield
    except Unusable as error:
        raise InvalidTask(f"The context's harness is broken: {error}.") from error


@dataclass(frozen=True)
class Answer:
    tensors: list[torch.Tensor]
    """What it returns, and then the inputs that it changes."""
    container: str
    returns_input: tuple[bool, ...]
    """For each tensor that it returns, as is `contiguous`."""
    contiguous: tuple[bool, ...]


def answer(
    context: Context, inputs: Sequence[torch.Tensor], layouts: Mapping[str, Layout] | None = None
) -> Answer:
    copies = list(map(placed, inputs, (layouts or context.timed_layouts).values()))
    given = answer_in_place(context, copies, nullcontext())
    for position, name in enumerate(context.inputs):
        if position not in context.mutated and not same_bits(copies[position], inputs[position]):
            raise Unusable(f'it changes its input {name}. Add Constraints(mutates=("{name}",))')
    return given


@torch.no_grad()
def answer_in_place(
    context: Context,
    copies: Sequence[torch.Tensor],
    mode: AbstractContextManager[Any],
    truth: Callable[..., Any] | None = None,
) -> Answer:
    with blaming("truth" if truth else ""), mode:
        result = (truth or context.reference)(*copies)
    outputs = [] if result is None and context.mutated else as_tensors(result)
    tensors = outputs + [copies[position] for position in context.mutated]
    return Answer(
        tensors,
        container=type(result).__name__,
        returns_input=tuple(shares_memory([y], copies) for y in outputs),
        contiguous=tuple(y.is_contiguous() for y in outputs),
    )


def as_tensors(result: Any) -> list[torch.Tensor]:
    outputs = list(result) if type(result) in (tuple, list) else [result]
    if not outputs or not all(type(output) is torch.Tensor for output in outputs):
        kind = f"{type(result).__module__}.{type(result).__name__}".removeprefix("builtins.")
        raise Unusable(f"it returns a {kind}. Return a tensor, or a plain tuple of tensors")
    return outputs
