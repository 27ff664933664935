"""Draws valid inputs, the same ones each time.

Exported tests and benchmarks embed this. They take its imports of warpsmith from the exported file.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from warpsmith.context.axes import Axis, Sizes, size_of
from warpsmith.context.layout import Layout, placement, span

LARGE = 60  # times the usual values, at which an exponential without its maximum overflows
TINY = 1 / 1024  # times the usual values, at which an epsilon starts to matter


class Input(NamedTuple):
    axes: tuple[Axis, ...]
    dtype: torch.dtype
    values: tuple[Any, ...]
    """Normal with a mean and a deviation, or Uniform or Integers with two bounds."""
    special: tuple[float, ...]
    layout: Layout


@dataclass(frozen=True)
class Inputs:
    declared: Mapping[str, Input]
    make_inputs: Callable[..., Mapping[str, torch.Tensor]] | None = None
    problem: Any = None
    """The module of a KernelBench problem, which makes its own inputs and weights."""
    weights: Sequence[str] = ()
    """Where its model holds them."""

    def draw(self, sizes: Sizes, device: str, family: str = "typical") -> list[torch.Tensor]:
        """The other families are unusual, large, tiny, special and signed."""
        gpus = [torch.cuda.current_device()] if device == "cuda" else []
        with torch.random.fork_rng(gpus):
            torch.manual_seed(0)
            made = self._of_the_problem(device, family) if self.problem else {}
            with torch.device(device):
                if self.make_inputs:
                    made |= self.make_inputs(dict(sizes), family == "typical")
                return [
                    (made[name] if name in made else _drawn(each, sizes, family))
                    .to(device, each.dtype)
                    .contiguous()
                    for name, each in self.declared.items()
                ]

    def placed(
        self, inputs: Sequence[torch.Tensor], layouts: Mapping[str, Layout] | None = None
    ) -> list[torch.Tensor]:
        """Copies. `layouts` has those that lie otherwise than when they were timed."""
        others = layouts or {}
        return [
            _placed(x, others.get(name, each.layout), ragged=name in others)
            for x, (name, each) in zip(inputs, self.declared.items(), strict=True)
        ]

    def _of_the_problem(self, device: str, family: str) -> dict[str, torch.Tensor]:
        with torch.device(device):
            fresh = [x for x in self.problem.get_inputs() if isinstance(x, torch.Tensor)]
        model = self.problem.Model(*self.problem.get_init_inputs())
        weights = []
        for path in self.weights:
            owner, _, name = path.rpartition(".")
            weights.append(_untamed(getattr(model.get_submodule(owner), name).detach()))
        fresh = [_varied(x, family) for x in fresh] if family in ("signed", "tiny") else fresh
        return dict(zip(self.declared, [*fresh, *weights], strict=True))


def _drawn(declared: Input, sizes: Sizes, family: str) -> torch.Tensor:
    shape = [size_of(axis, sizes) for axis in declared.axes]
    kind, first, second = declared.values
    wide = torch.float64 if declared.dtype == torch.float64 else torch.float32
    if kind == "Integers":
        x = torch.randint(size_of(first, sizes), size_of(second, sizes), shape)
        x = x.to(wide) if declared.dtype.is_floating_point else x
    elif kind == "Uniform":
        x = torch.empty(shape, dtype=wide).uniform_(first, second)
    else:
        x = torch.empty(shape, dtype=wide).normal_(first, second)
        x *= {"large": LARGE, "tiny": TINY}.get(family, 1)
    for value in declared.special if family == "special" else ():
        x.masked_fill_(torch.rand(shape) < 0.1, value)
    return x


def _untamed(weight: torch.Tensor) -> torch.Tensor:
    """A kernel could ignore a scale of ones or a bias of zeros."""
    if not (weight.is_floating_point() and weight.numel()) or weight.min() != weight.max():
        return weight
    return weight + (weight.min().item() or 1) * (torch.rand_like(weight) - 0.5)


def _varied(x: torch.Tensor, family: str) -> torch.Tensor:
    """Keeps what a kernel may rely on: labels, probabilities, symmetry and zeros."""
    if not x.is_floating_point() or torch.equal(x, x.round()):
        return x
    if x.ndim and x.min() >= 0 and (x.sum(-1) - 1).abs().max() < 1e-2:
        return x
    signed = x * (1e4 * x.float()).sin().sign().to(x.dtype)
    return signed * TINY if family == "tiny" else signed


def _placed(x: torch.Tensor, layout: Layout, ragged: bool) -> torch.Tensor:
    strides, offset = placement(layout, x.shape, ragged)
    size = (offset + span(x.shape, strides)) * x.itemsize
    gaps = torch.full([size], 0xFF, dtype=torch.uint8, device=x.device)  # NaN in every float type
    copy = gaps.view(x.dtype).as_strided(x.shape, strides, offset)
    if layout == "broadcast":
        copy[:1].copy_(x[:1])
        return copy
    return copy.copy_(x)
