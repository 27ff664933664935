"""Finds, verifies and ships faster kernels. The classes are for context files."""

from warpsmith.api import apply, optimize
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
    "apply",
    "optimize",
]
