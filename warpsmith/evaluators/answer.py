"""Runs a reference on copies of its inputs."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from warpsmith.context.context import Context
from warpsmith.context.text import summary
from warpsmith.evaluators.memory import is_out_of_memory, same_bits
from warpsmith.evaluators.outputs import shares_memory


class Unusable(Exception):
    """The reference itself has no sound answer for these inputs."""


@dataclass(frozen=True)
class Answer:
    tensors: list[torch.Tensor]
    """What it returns, and then the inputs that it changes."""
    container: str
    returns_input: bool


def answer(context: Context, inputs: Sequence[torch.Tensor]) -> Answer:
    copies = [x.clone() for x in inputs]
    given = answer_in_place(context, copies, nullcontext())
    for position, name in enumerate(context.inputs):
        if position not in context.mutated and not same_bits(copies[position], inputs[position]):
            raise Unusable(f'it changes its input {name}. Add Constraints(mutates=("{name}",))')
    return given


@torch.no_grad()
def answer_in_place(
    context: Context, copies: Sequence[torch.Tensor], mode: AbstractContextManager[Any]
) -> Answer:
    try:
        with mode:
            result = context.reference(*copies)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise Unusable(f"it raises {summary(error)}") from error
    outputs = [] if result is None and context.mutated else as_tensors(result)
    tensors = outputs + [copies[position] for position in context.mutated]
    return Answer(tensors, type(result).__name__, shares_memory(outputs, copies))


def as_tensors(result: Any) -> list[torch.Tensor]:
    outputs = list(result) if type(result) in (tuple, list) else [result]
    if not outputs or not all(type(output) is torch.Tensor for output in outputs):
        raise Unusable(
            f"it returns a {type(result).__name__}. Return a tensor, or a plain tuple of tensors"
        )
    return outputs
