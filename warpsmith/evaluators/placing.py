"""Makes and fills the tensors that a candidate is called with."""

import random

import torch

from warpsmith.context.layout import Layout, placement, span
from warpsmith.context.tensor import dtype_name
from warpsmith.evaluators.binding import Form, Variation

POISON = 0xFF  # NaN in every float type


def allocate(form: Form, device: str | torch.device) -> torch.Tensor:
    """The gaps of a slice hold poison."""
    dtype = vars(torch)[form.dtype]
    if form.layout == "contiguous":
        return torch.empty(form.shape, dtype=dtype, device=device)
    strides, offset = placement(form.layout, form.shape, form.ragged)
    size = (offset + span(form.shape, strides)) * dtype.itemsize
    memory = torch.full((size,), POISON, dtype=torch.uint8, device=device)
    return memory.view(dtype).as_strided(form.shape, strides, offset)


def placed(x: torch.Tensor, layout: Layout) -> torch.Tensor:
    form = Form(shape=x.shape, dtype=dtype_name(x.dtype), layout=layout)
    copy = allocate(form, x.device)
    write(copy, x)
    return copy


def write(target: torch.Tensor, source: torch.Tensor) -> None:
    if target.ndim and target.stride(0) == 0:  # torch refuses to write one place twice
        target, source = target[:1], source[:1]
    target.copy_(source)


def write_varied(target: torch.Tensor, source: torch.Tensor, variation: Variation) -> None:
    """Values that are as valid, but that no earlier result fits."""
    step = source.shape[-1] if variation == "rotated by rows" else 1
    if variation == "scaled":
        target.copy_(source).mul_(random.uniform(0.5, 1))
        return
    if variation == "none" or source.numel() == step:
        target.copy_(source)
        return
    shift = random.randrange(step, source.numel(), step)
    if not target.is_contiguous():
        target.copy_(source.roll(shift))
        return
    target, source = target.view(-1), source.view(-1)  # roll() would need room for a third copy
    target[:shift].copy_(source[-shift:])
    target[shift:].copy_(source[:-shift])
