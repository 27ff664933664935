"""Finds, verifies and ships faster kernels. The names here are what a context file needs."""

from warpsmith.context.constraints import Constraints
from warpsmith.context.context import Context, Workload
from warpsmith.context.harness import Harness
from warpsmith.context.tensor import Integers, Normal, Tensor, Uniform

__all__ = [
    "Constraints",
    "Context",
    "Harness",
    "Integers",
    "Normal",
    "Tensor",
    "Uniform",
    "Workload",
]
