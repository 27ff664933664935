"""Draws a context's inputs. Each family of values exposes one way of being wrong."""

import secrets
from collections.abc import Callable

import torch

from warpsmith.context.context import Context
from warpsmith.context.tensor import Normal, Sizes, Tensor

TYPICAL = "typical"
SPECIAL = "special"


def _uneven(x: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    for axis, size in enumerate(x.shape):
        exponents = torch.rand(size, device=x.device, generator=generator) * 2 - 1
        x = x * (10**exponents).view(size, *[1] * (x.ndim - axis - 1))
    return x


_RESHAPINGS: dict[str, Callable[[torch.Tensor, torch.Generator], torch.Tensor]] = {
    "shifted": lambda x, _: 0.5 * x - 2.3,  # padding lanes that count as zeros show here
    "large": lambda x, _: 60 * x,  # an exponential without its maximum overflows
    "tiny": lambda x, _: x / 1024,  # an epsilon starts to matter
    "very negative": lambda x, _: 256 * x - 30000,  # below finite stand-ins for minus infinity
    "uneven": _uneven,  # a statistic taken along the wrong axis no longer looks the same
}


def families(context: Context) -> list[str]:
    tensors = context.inputs.values()
    reshaped = any(isinstance(tensor.values, Normal) for tensor in tensors)
    special = any(tensor.special for tensor in tensors)
    return [TYPICAL, *(_RESHAPINGS if reshaped else ()), *[SPECIAL] * special]


def secret_generator(device: str) -> torch.Generator:
    return torch.Generator(device).manual_seed(secrets.randbits(63))


def draw_inputs(
    context: Context, sizes: Sizes, family: str, generator: torch.Generator
) -> list[torch.Tensor]:
    return [_draw(tensor, sizes, family, generator) for tensor in context.inputs.values()]


def _draw(tensor: Tensor, sizes: Sizes, family: str, generator: torch.Generator) -> torch.Tensor:
    dtype = tensor.dtype
    if dtype.is_floating_point and dtype != torch.float64:
        dtype = torch.float32  # the narrow types are slow to draw, or cannot be drawn at all
    x = torch.empty(tensor.shape(sizes), dtype=dtype, device=generator.device)
    tensor.values.fill(x, sizes, generator)
    if family in _RESHAPINGS and isinstance(tensor.values, Normal):
        x = _RESHAPINGS[family](x, generator)
    if family == SPECIAL:
        for value in tensor.special:
            x.masked_fill_(_scattered_and_leading(x, generator), value)
    return x.to(tensor.dtype)


def _scattered_and_leading(x: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """A tenth of the places, and most of the first row: a running maximum must survive that."""
    chosen = torch.rand(x.shape, device=x.device, generator=generator) < 0.1
    row = x.shape[-1] if x.ndim else 1
    chosen.view(-1)[: row * (3 if x.ndim > 1 else 1) // 4] = True
    return chosen
