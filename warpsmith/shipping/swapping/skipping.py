"""When a stand-in may answer a call without running the Python that it stands for."""

from typing import Any

import torch

from warpsmith.shipping.dispatch import is_being_transformed
from warpsmith.tracing.invocation import SETTINGS
from warpsmith.tracing.recorder import is_being_recorded

_PLAIN = (torch.Tensor, torch.nn.Parameter)


def is_watched() -> bool:
    """Whoever records or transforms the calls must see the original's."""
    return is_being_transformed() or is_being_recorded()


def is_plain(leaf: Any) -> bool:
    if type(leaf) not in _PLAIN:
        return isinstance(leaf, SETTINGS)
    return leaf.layout is torch.strided and not (needs_gradients(leaf) or leaf.is_nested)


def needs_gradients(leaf: Any) -> bool:
    return type(leaf) in _PLAIN and leaf.requires_grad and torch.is_grad_enabled()
