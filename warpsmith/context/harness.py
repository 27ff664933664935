from collections.abc import Callable
from dataclasses import dataclass
from inspect import isfunction
from typing import Any

from warpsmith.errors import BrokenContext


@dataclass(frozen=True, kw_only=True)
class Harness:
    """What a context brings where the judge's own ways do not fit its op."""

    make_inputs: Callable[..., Any] | None = None
    """From the sizes, and whether the draw is a typical one, to some of the inputs by name."""
    truth: Callable[..., Any] | None = None
    """The reference for inputs in fp64. It runs as it is written."""
    nearest: Callable[..., Any] | None = None
    """From an output and the inputs to the right answer that is nearest to that output."""
    cost: Callable[..., Any] | None = None
    """From the inputs to the bytes of them that must be read, and the operations in products."""

    def __post_init__(self) -> None:
        for name, given in vars(self).items():
            if not (given is None or isfunction(given)):
                raise BrokenContext(f"{name} must be a Python function, not {given!r}.")
