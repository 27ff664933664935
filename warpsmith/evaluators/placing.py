"""Makes and fills the tensors that a candidate is called with."""

import random

import torch

from warpsmith.context.layout import placement, span
from warpsmith.evaluators.binding import Form

POISON = 0xFF  # NaN in every float type


def allocate(form: Form, device: str) -> torch.Tensor:
    """The gaps of a slice hold poison."""
    dtype = vars(torch)[form.dtype]
    if form.layout == "contiguous":
        return torch.empty(form.shape, dtype=dtype, device=device)
    strides, offset = placement(form.layout, form.shape, form.ragged)
    size = (offset + span(form.shape, strides)) * dtype.itemsize
    memory = torch.full((size,), POISON, dtype=torch.uint8, device=device)
    return memory.view(dtype).as_strided(form.shape, strides, offset)


def write(target: torch.Tensor, source: torch.Tensor) -> None:
    if target.ndim and target.stride(0) == 0:  # torch refuses to write one place twice
        target, source = target[:1], source[:1]
    target.copy_(source)


def write_rotated(target: torch.Tensor, source: torch.Tensor) -> None:
    """The same values in other places, so that no earlier result fits them."""
    if source.numel() < 2:
        target.copy_(source)
        return
    shift = random.randrange(1, source.numel())
    if not target.is_contiguous():
        target.copy_(source.roll(shift))
        return
    target, source = target.view(-1), source.view(-1)  # roll() would need room for a third copy
    target[:shift].copy_(source[-shift:])
    target[shift:].copy_(source[:-shift])
