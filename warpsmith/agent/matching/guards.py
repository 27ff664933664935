"""Keeps from a kernel every layout that its own context does not declare."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

import torch

from warpsmith.agent.matching.miniature import settled_sizes
from warpsmith.agent.matching.views import View, evaluated, least_sizes
from warpsmith.context.axes import scaling
from warpsmith.context.context import Context
from warpsmith.context.layout import SLICES, Layout, has_layout, placement, span
from warpsmith.context.source import Input

ALIGNMENT = 64  # bytes, at a multiple of which all but slices start

Guard = Literal["", "contiguous", "sliced"]
"""The layout that the adapter looks for in each call. It copies a tensor that has another."""


def guard_for(target: Context, view: View, wanted: Input, may_repeat: bool) -> Guard | None:
    """None if no copy helps, or if it would be one of a weight or of an input that is changed.

    With `may_repeat`, the kernel also takes one row for all, with a stride of 0.
    """
    if not view.input:
        return ""
    tensor = target.inputs[view.input]
    if view.text == view.input and set(tensor.layouts) <= set(wanted.layouts):
        return ""
    layouts = list(wanted.layouts)
    if may_repeat and view.is_repeated and len(view.shape) > 1:
        layouts.append("broadcast")
    if all(any(_lies(x, each) for each in layouts) for x in _examples(target, view)):
        return ""
    if wanted.mutated or (tensor.constant and tensor.layouts[0] != "contiguous"):
        return None
    if "sliced" in wanted.layouts:
        return "sliced"
    return "contiguous" if "contiguous" in wanted.layouts else None


def _lies(x: torch.Tensor, layout: Layout) -> bool:
    is_aligned = layout in SLICES or x.storage_offset() * x.itemsize % ALIGNMENT == 0
    return bool(is_aligned) and has_layout(layout, x.shape, x.stride())


def _examples(target: Context, view: View) -> Iterator[torch.Tensor]:
    """Each axis is also tried at 1, where flatten() returns a view that it would otherwise copy."""
    tensor, settled = target.inputs[view.input], settled_sizes(target)
    used = {name: x for name, x in target.inputs.items() if name in view.text}
    axes = {scaling(a)[0] for x in used.values() for a in x.axes if isinstance(a, str)}
    units = {axis: unit for axis, unit in least_sizes(target).items() if axis in axes}
    choices = [[settled[a]] if a in settled else [unit, 6 * unit] for a, unit in units.items()]
    for chosen in itertools.product(*choices):
        sizes = dict(zip(units, chosen, strict=True))
        inputs = {name: torch.empty(x.shape(sizes), device="meta") for name, x in used.items()}
        shape = tensor.shape(sizes)
        for layout, ragged in itertools.product(tensor.layouts, (False, True)):
            strides, offset = placement(layout, shape, ragged)
            memory = torch.empty(offset + span(shape, strides), dtype=tensor.dtype, device="meta")
            inputs[view.input] = memory.as_strided(shape, strides, offset)
            with suppress(IndexError, RuntimeError):  # such a size has no halves, or no groups
                yield evaluated(view.text, inputs)
