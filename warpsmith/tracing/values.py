"""Which values an input takes. Examples give the scale, and the reference shows the limits."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import torch
from torch.utils._pytree import tree_leaves

from warpsmith.context.axes import Axis
from warpsmith.context.tensor import Integers, Normal, Uniform, Values
from warpsmith.tracing.pattern import Pattern
from warpsmith.tracing.program import Program

MASKED = -1e4  # the mildest of the stand-ins for minus infinity that models use
LEAST_SCALE, MOST_SCALE = 2.0**-10, 2.0**6  # beyond these lies what empty() leaves in a buffer
MOST_SPECIAL = 2
LEAST_OFFSETS = 3  # the start, the end, and one between

Order = Literal["any", "distinct", "offsets"]


@dataclass(frozen=True)
class Domain:
    values: Values
    special: tuple[float, ...] = ()
    order: Order = "any"


def domains_of(pattern: Pattern, reference: Callable[..., Any]) -> list[Domain]:
    """The reference takes the program's inputs in their order."""
    trial, domains = _Trial(pattern, reference), []
    for n, x in enumerate(pattern.examples[0].program.inputs):
        seen = [each.program.inputs[n].sample for each in pattern.examples]
        samples = [sample for sample in seen if sample is not None]
        infer = _of_floats if x.dtype.is_floating_point else _of_integers
        domains.append(infer(samples, n, trial))
    return domains


class _Trial:
    """Runs the reference at its smallest example. On a CPU, a wrong index is only an exception."""

    def __init__(self, pattern: Pattern, reference: Callable[..., Any]) -> None:
        programs = (each.program for each in pattern.examples)
        self.program = min(programs, key=lambda p: sum(math.prod(x.shape) for x in p.inputs))
        self.pattern = pattern
        self._reference = reference

    @cached_property
    def inputs(self) -> list[torch.Tensor]:
        inputs = []
        for x in self.program.inputs:
            assert x.sample is not None
            size = math.prod(x.shape)
            inputs.append(x.sample.repeat(-(-size // len(x.sample)))[:size].view(x.shape))
        return inputs

    @cached_property
    def is_telling(self) -> bool:
        return self._runs(self.inputs)

    def refuses(self, position: int, x: torch.Tensor) -> bool:
        inputs = [*self.inputs[:position], x, *self.inputs[position + 1 :]]
        return self.is_telling and not self._runs(inputs)

    def _runs(self, inputs: list[torch.Tensor]) -> bool:
        copies = [x.clone() if n in self.program.mutated else x for n, x in enumerate(inputs)]
        with suppress(RuntimeError, IndexError, ValueError), torch.no_grad():
            results = tree_leaves(self._reference(*copies))
            results += [copies[n] for n in self.program.mutated]
            return not any(y.isnan().any() for y in results if y is not None)
        return False


def _of_floats(samples: Sequence[torch.Tensor], position: int, trial: _Trial) -> Domain:
    x = torch.cat([sample.double() for sample in samples])
    masks, counts = x[(x <= MASKED) | x.isinf()].unique(return_counts=True)
    special = tuple(masks[(counts > 1) | masks.isinf()].tolist()[:MOST_SPECIAL])
    x = x[(x > MASKED) & x.isfinite()]
    if not special and x.unique().tolist() == [0, 1]:  # a mask that is multiplied in
        special = (0.0, 1.0)
    if not x.any():
        return Domain(Normal(), special)

    def refuses(value: float) -> bool:
        return trial.refuses(position, torch.full_like(trial.inputs[position], value))

    # Powers of two, so that other examples of the same kind give the same fingerprint.
    top = 2.0 ** math.ceil(math.log2(x.abs().max()))
    is_capped = top <= 1 and refuses(2)
    if x.min() >= 0 and refuses(-2):
        high = 1.0 if is_capped else 4 * top
        return Domain(Uniform(high / 4096, high), special)
    if is_capped:
        return Domain(Uniform(-1, 1), special)
    low, middle, high = x.quantile(x.new_tensor([0.16, 0.5, 0.84])).tolist()
    std = _power_of_two((high - low) / 2 or abs(middle) / 4 or 1)
    mean = math.copysign(_power_of_two(abs(middle)), middle) if abs(middle) > std else 0.0
    return Domain(Normal(mean, std), special)


def _power_of_two(scale: float) -> float:
    return min(MOST_SCALE, max(LEAST_SCALE, 2.0 ** round(math.log2(scale))))


def _of_integers(samples: Sequence[torch.Tensor], position: int, trial: _Trial) -> Domain:
    if (dtype := samples[0].dtype) == torch.bool:
        return Domain(Integers(0, 2))
    limits, samples = torch.iinfo(dtype), [sample.long() for sample in samples]
    x = torch.cat(samples)
    negative, largest = x[x < 0].unique().tolist(), int(x.max())
    special = tuple(negative) if len(negative) == 1 else ()  # such as a padding index
    if axis := _divided_axis(samples, trial.pattern):
        return Domain(Integers(0, axis), order="offsets")
    if axis := _indexed_axis(position, trial):
        if len(negative) > 1:  # they count from the end
            return Domain(Integers(negative[0], axis))
        # Where two writes meet in one place, neither result is the right one.
        may_meet = not trial.program.mutated or any(len(x.unique()) < len(x) for x in samples)
        return Domain(Integers(0, axis), special, "any" if may_meet or special else "distinct")
    # No wider, or a comparison with a length or a label would nearly always go one way.
    high = 2 << max(largest, -min(negative, default=0)).bit_length()
    if dtype.itemsize == 1 or high > limits.max:  # quantized or packed, so any bits occur
        high = min(limits.max + 1, 2**62)
    tried = torch.full_like(trial.inputs[position], high - 1)
    if not trial.is_telling or trial.refuses(position, tried):
        return Domain(Integers(0 if special else int(x.min()), max(largest, 0) + 1), special)
    is_signed = dtype == torch.int8 or len(negative) > 1
    return Domain(Integers(-high, high)) if is_signed else Domain(Integers(0, high), special)


def _axes_in(pattern: Pattern, program: Program) -> dict[Axis, int]:
    """Those that a bound can name, with their sizes."""
    return {
        axis: size
        for axes, x in zip(pattern.axes, program.inputs, strict=True)
        for axis, size in zip(axes, x.shape, strict=True)
        if "*" not in str(axis)
    }


def _indexed_axis(position: int, trial: _Trial) -> Axis | None:
    """The one whose last place is the largest value that the reference takes."""
    x = trial.inputs[position]
    axes = _axes_in(trial.pattern, trial.program)
    for axis in sorted(axes, key=lambda axis: isinstance(axis, int)):
        if int(x.max()) < (size := axes[axis]) <= torch.iinfo(x.dtype).max:
            is_beyond = trial.refuses(position, torch.full_like(x, size))
            if is_beyond and not trial.refuses(position, torch.full_like(x, size - 1)):
                return axis
    return None


def _divided_axis(samples: Sequence[torch.Tensor], pattern: Pattern) -> Axis | None:
    """The one from whose start to whose end they rise, as the offsets of ragged rows do."""
    if any(len(x) < LEAST_OFFSETS or x[0] != 0 or (x.diff() < 0).any() for x in samples):
        return None
    every = [_axes_in(pattern, each.program) for each in pattern.examples]
    pairs = list(zip(every, samples, strict=True))
    return next((a for a in every[0] if all(sizes[a] == x[-1] for sizes, x in pairs)), None)
