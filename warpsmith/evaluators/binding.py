"""A case as a sandbox knows it: the forms of its tensors, and none of its expected values."""

from warpsmith.context.constraints import Objective
from warpsmith.context.layout import Layout
from warpsmith.value import Value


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
    returns_input: bool
    mutated: tuple[int, ...]
    shiftable: tuple[int, ...]
    objective: Objective
