"""Finds, verifies and ships faster kernels. The names here are what a context file needs."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from warpsmith.context.context import Context, Workload
    from warpsmith.context.tensor import Integers, Normal, Tensor, Uniform

__all__ = ["Context", "Integers", "Normal", "Tensor", "Uniform", "Workload"]


def __getattr__(name: str) -> object:
    # Loaded on first use, because they import torch and `warpsmith --help` must not.
    if name not in __all__:
        raise AttributeError(f"module 'warpsmith' has no attribute {name!r}")
    module = "context" if name in ("Context", "Workload") else "tensor"
    return getattr(import_module(f"warpsmith.context.{module}"), name)
