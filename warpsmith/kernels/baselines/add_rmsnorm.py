"""Adds a layer's output to the residual stream, and normalizes the sum for the next layer."""

import torch
import torch.nn.functional as F

from warpsmith import Constraints, Context, Tensor


def add_rmsnorm(
    x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    hidden = x + residual
    return F.rms_norm(hidden, weight.shape, weight, 1e-6), hidden


rows = Tensor("tokens", "hidden", dtype=torch.bfloat16, layouts=("contiguous", "sliced"))
context = Context(
    add_rmsnorm,
    inputs={"x": rows, "residual": rows, "weight": Tensor("hidden", dtype=torch.bfloat16)},
    workloads=[{"tokens": 8, "hidden": 4096}, {"tokens": 16384, "hidden": 4096}],
    cpu_workloads=[{"tokens": 8, "hidden": 4096}, {"tokens": 256, "hidden": 4096}],
    constraints=Constraints(cuda_graph=True),
)
