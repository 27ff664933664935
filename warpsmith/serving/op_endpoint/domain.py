"""Checks a request's values. A kernel does not, and one bad index would end the process."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import torch

from warpsmith.context.axes import Sizes, size_of
from warpsmith.context.context import Context, label
from warpsmith.context.seeding import seeded_on
from warpsmith.context.tensor import Integers, Tensor, Uniform
from warpsmith.context.text import summary
from warpsmith.evaluators.memory import chunks
from warpsmith.serving.access import Refusal
from warpsmith.serving.op_endpoint.limits import Limited, Limits

DRAWS = 8  # few enough for a request to wait, and a pattern seldom holds in all by chance
REMEMBERED_SIZES = 1024
CPU = torch.device("cpu")


class Doubt(NamedTuple):
    """Why no kernel may take values that the reference can."""

    reason: str
    is_of_integers: bool


@dataclass(frozen=True)
class _Drawn:
    """What the judge's draws of an integer input have in common, if the context makes them."""

    lowest: int
    highest: int
    is_sorted: bool
    """As the offsets of ragged rows are."""
    is_distinct: bool
    """Within each row, as the experts of a token are."""


class Domain:
    def __init__(self, context: Context, limits: Limits) -> None:
        self._context, self._limits = context, limits
        self._integers = [n for n, x in context.inputs.items() if isinstance(x.values, Integers)]
        self._drawn_at = lru_cache(REMEMBERED_SIZES)(self._draw)

    def prepare(self, sizes: Sizes) -> None:
        """So that the first request at these sizes does not wait for the draws."""
        with suppress(Refusal):
            self._drawn_at(*sorted(sizes.items()))

    def check(self, inputs: Mapping[str, torch.Tensor], sizes: Sizes) -> Doubt | None:
        """Refuses what the context rules out."""
        drawn, doubts = self._drawn_at(*sorted(sizes.items())), []
        for name in self._integers:
            if reason := self._check_integers(name, inputs[name], sizes, drawn.get(name)):
                doubts.append(Doubt(reason, is_of_integers=True))
        for name, tensor in self._context.inputs.items():
            if name not in self._integers and (reason := _doubt(name, inputs[name], tensor)):
                doubts.append(Doubt(reason, is_of_integers=False))
        return next(iter(doubts), None)

    def _check_integers(
        self, name: str, x: torch.Tensor, sizes: Sizes, drawn: _Drawn | None
    ) -> str:
        tensor = self._context.inputs[name]
        assert isinstance(tensor.values, Integers)
        low, high = size_of(tensor.values.low, sizes), size_of(tensor.values.high, sizes) - 1
        if x.is_floating_point() and any(
            (part != part.round()).any() for part in _ordinary(x, tensor.special)
        ):
            raise Refusal(f"{name} holds a fraction or a NaN. Send whole numbers.", param=name)
        if not (ends := _ends(x, tensor.special)):
            return ""
        # A KernelBench problem declares no range, so there its draws are all that is known.
        is_declared = not self._context.makes_inputs or x.dtype == torch.bool
        if x.dtype == torch.bool:
            low, high = 0, 1
        elif drawn and not is_declared:
            low, high = drawn.lowest, drawn.highest
        elif drawn:  # the last of some offsets is the size of the axis itself
            low, high = min(low, drawn.lowest), max(high, drawn.highest)
        stray = next((end for end in ends if not low <= end <= high), None)
        if stray is not None and is_declared:
            others = "".join(f", or {value}" for value in tensor.special)
            where = f" at {label(sizes)}" if isinstance(tensor.values.high, str) else ""
            raise Refusal(
                f"{name} holds {stray}. Send values from {low} to {high}{where}{others}.",
                param=name,
            )
        if not drawn or x.dtype == torch.bool:
            return ""
        if stray is not None or (ends[1] > drawn.highest and not tensor.indexes):
            return f"No kernel was verified for {ends[1] if stray is None else stray} in {name}."
        if drawn.is_sorted and not _is_sorted(x):
            return f"The kernels were verified only where {name} is sorted."
        if drawn.is_distinct and tensor.indexes and not _is_distinct(x):
            return f"The kernels were verified only where no row of {name} repeats a value."
        return ""

    def _draw(self, *sizes: tuple[str, int]) -> dict[str, _Drawn]:
        """A declared range cannot say that a length must fit its pages. The draws show it."""
        context = self._context
        if not (self._integers and (context.makes_inputs or context.harness.make_inputs)):
            return {}
        found: dict[str, list[_Drawn]] = {name: [] for name in self._integers}
        constants = context.made_constants(0)
        for seed in range(DRAWS):
            for name, x in (constants | self._made(dict(sizes), seed)).items():
                if name in found and (ends := _ends(x, context.inputs[name].special)):
                    is_distinct = bool(context.inputs[name].indexes) and _is_distinct(x)
                    lowest, highest = map(int, ends)
                    found[name].append(_Drawn(lowest, highest, _is_sorted(x), is_distinct))
        return {
            name: _Drawn(
                min(each.lowest for each in draws),
                max(each.highest for each in draws),
                all(each.is_sorted for each in draws),
                all(each.is_distinct for each in draws),
            )
            for name, draws in found.items()
            if len(draws) == DRAWS  # otherwise the judge also drew from the declared range
        }

    def _made(self, sizes: Sizes, seed: int) -> dict[str, torch.Tensor]:
        if not (make_inputs := self._context.harness.make_inputs):
            return self._context.made_inputs(CPU, seed)
        try:
            with seeded_on(CPU, seed), Limited(self._limits):
                return dict(make_inputs(dict(sizes), seed == 0))
        except Refusal:
            raise
        except Exception as error:  # which is how a harness rules sizes out
            raise Refusal(
                f"The context has no valid inputs at {label(sizes)} ({summary(error)}). "
                "Send other sizes."
            ) from error


def _doubt(name: str, x: torch.Tensor, tensor: Tensor) -> str:
    """A kernel may compute an index from a real number, as one that sorts into bins does."""
    low, high = torch.finfo(x.dtype).min, torch.finfo(x.dtype).max
    if isinstance(tensor.values, Uniform):
        bounds = [max(low, tensor.values.low), min(high, tensor.values.high)]
        low, high = torch.tensor(bounds, dtype=torch.float64).to(x.dtype).double().tolist()
    for end in _ends(x, tensor.special) or ():
        if not low <= end <= high:
            return f"No kernel was verified for {end:g} in {name}."
    return ""


def _ends(x: torch.Tensor, special: Sequence[float]) -> tuple[float, float] | None:
    """The least and the greatest value that is not special. With a NaN, both are that."""
    ends = [end.item() for part in _ordinary(x, special) for end in part.aminmax()]
    if nans := [end for end in ends if end != end]:
        return nans[0], nans[0]
    return (min(ends), max(ends)) if ends else None


def _ordinary(x: torch.Tensor, special: Sequence[float]) -> Iterator[torch.Tensor]:
    for part in map(_comparable, chunks(x.contiguous())):
        for value in special:
            is_special = part.isnan() if value != value else part == value
            part = part[~is_special] if is_special.any() else part
        if part.numel():
            yield part


def _comparable(x: torch.Tensor) -> torch.Tensor:
    """Torch orders neither fp8 nor wide unsigned integers, and takes any byte for a bool."""
    if x.dtype == torch.bool:
        return x.view(torch.uint8)
    if x.is_floating_point():
        return x.float() if x.itemsize == 1 else x
    return x.double() if x.dtype == torch.uint64 else x.long()


def _is_sorted(x: torch.Tensor) -> bool:
    return x.ndim == 1 and bool((_comparable(x)[1:] >= _comparable(x)[:-1]).all())


def _is_distinct(x: torch.Tensor) -> bool:
    return bool(torch.atleast_1d(_comparable(x)).sort().values.diff().all())
