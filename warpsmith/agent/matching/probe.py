"""What a reference answers on small inputs, for other references to be held against."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import torch

from warpsmith.agent.matching.calling import NARROW, InFp32, InMiniature, call
from warpsmith.agent.matching.miniature import Miniature, Shrunk, miniatures
from warpsmith.context.context import Context
from warpsmith.context.tensor import Normal
from warpsmith.evaluators.answer import Answer
from warpsmith.evaluators.inputs import SPECIAL, TYPICAL, draw_inputs

# Large values meet a clamp or a cap. At the small ones, any epsilon matters, and its place.
SCALES = (1, 4, 2**-5, 2**-10, 2**-20, 2**-36)
TOLERANCE = 1e-4  # a hundred times fp32's noise, and a fifth of what tanh changes in a GELU
# rms_norm's default never shows as an argument, and 1e-30 is as good as none.
UNSPOKEN_EPSILONS = (torch.finfo(torch.float32).eps, 1e-30)

Inputs = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Trial:
    inputs: Inputs
    answer: Answer


@dataclass(frozen=True)
class Probe:
    trials: list[Trial]
    """In fp32."""
    as_declared: Trial
    """In the context's own dtypes."""
    epsilons: list[float]
    shrunk: Shrunk


def probe_of(context: Context) -> Probe | None:
    """None if the reference runs at no small size on a CPU."""
    for miniature in miniatures(context):
        with suppress(Exception):  # the context's own code, which may raise anything
            return _probe(context, miniature)
    return None


def agree(found: torch.Tensor, wanted: torch.Tensor) -> bool:
    if found.shape != wanted.shape or found.is_floating_point() != wanted.is_floating_point():
        return False
    if not wanted.is_floating_point():
        return torch.equal(found.long(), wanted.long())
    found, wanted = found.double(), wanted.double()
    usual = wanted.nan_to_num(0, 0, 0).square().mean().sqrt().item()
    return torch.allclose(found, wanted, TOLERANCE, TOLERANCE * usual, equal_nan=True)


def _probe(context: Context, miniature: Miniature) -> Probe:
    small, shrunk = miniature
    generator, mode = torch.Generator().manual_seed(0), InFp32(shrunk)

    def drawn(family: str) -> Inputs:
        inputs = draw_inputs(small, small.workloads[0].sizes, family, generator, {})
        return dict(zip(context.inputs, inputs, strict=True))

    def widened(inputs: Inputs) -> Inputs:
        return {name: x.float() if x.dtype in NARROW else x for name, x in inputs.items()}

    declared = drawn(TYPICAL)
    typical = widened(declared)
    scaled = [
        name
        for name, tensor in context.inputs.items()
        if isinstance(tensor.values, Normal) and not tensor.constant and typical[name].itemsize > 1
    ]
    draws = [typical | {name: typical[name] * scale for name in scaled} for scale in SCALES]
    if any(tensor.special for tensor in context.inputs.values()):
        draws.append(widened(drawn(SPECIAL)))
    trials = [Trial(inputs, call(context, list(inputs.values()), mode)) for inputs in draws]
    for inputs in _with_exact_values(context, typical, scaled):
        with suppress(Exception):  # where the reference has no answer, none is asked for
            answer = call(context, list(inputs.values()), InFp32(shrunk))
            if not any(y.isnan().any() for y in answer.tensors):
                trials.append(Trial(inputs, answer))
    as_declared = Trial(declared, call(context, list(declared.values()), InMiniature(shrunk)))
    return Probe(trials, as_declared, [*mode.epsilons, *UNSPOKEN_EPSILONS], shrunk)


def _with_exact_values(context: Context, typical: Inputs, scaled: list[str]) -> Iterator[Inputs]:
    """A zero, a row of zeros, and a row of each special value. No draw would give these."""

    def starting(name: str, value: float, is_whole_row: bool) -> Inputs:
        x = typical[name].clone()
        x.view(-1)[: x.shape[-1] if is_whole_row and x.ndim else 1] = value
        return typical | {name: x}

    for name in scaled:
        yield from (starting(name, 0, is_whole_row) for is_whole_row in (False, True))
    for name, tensor in context.inputs.items():
        yield from (starting(name, value, True) for value in tensor.special)
