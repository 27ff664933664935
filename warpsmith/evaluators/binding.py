"""A case as a sandbox knows it: the forms of its tensors, and none of its expected values."""

from typing import Literal

from warpsmith.context.constraints import Objective
from warpsmith.context.layout import Layout
from warpsmith.value import Value

Variation = Literal["rotated", "rotated by rows", "scaled", "none"]
"""How an input changes from one timed call to the next."""


class Form(Value, frozen=True):
    shape: tuple[int, ...]
    dtype: str
    layout: Layout = "contiguous"
    ragged: bool = False


class Slot(Form, frozen=True):
    offset: int
    """Where its values lie in the arena, which holds every tensor as a contiguous one."""


class Binding(Value, frozen=True):
    """The fields mean what they do in Case."""

    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    arena_bytes: int
    seed: int
    container: str
    returns_input: tuple[bool, ...]
    contiguous: tuple[bool, ...]
    mutated: tuple[int, ...]
    variations: tuple[Variation, ...]
    objective: Objective
