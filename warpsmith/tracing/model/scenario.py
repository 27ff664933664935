"""The calls of a model that stand for its traffic."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from warpsmith.context.capture import Phase


@dataclass(frozen=True)
class Scenario:
    phase: Phase
    count: float
    """How often it occurs. One that never does only shows which sizes can vary."""
    prepare: Callable[[], Callable[[], Any]]
    """Gives the call, with a fresh copy of any state that it changes."""
    sizes: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Loaded:
    model: nn.Module
    scenarios: list[Scenario]
