"""Scales each token to a root mean square of 1, then by a weight."""

import torch
import torch.nn.functional as F

from warpsmith import Constraints, Context, Tensor


def rmsnorm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return F.rms_norm(x, weight.shape, weight, 1e-6)


context = Context(
    rmsnorm,
    inputs={
        "x": Tensor("tokens", "hidden", dtype=torch.bfloat16, layouts=("contiguous", "sliced")),
        "weight": Tensor("hidden", dtype=torch.bfloat16),
    },
    workloads=[{"tokens": 8, "hidden": 4096}, {"tokens": 16384, "hidden": 4096}],
    cpu_workloads=[{"tokens": 8, "hidden": 4096}, {"tokens": 512, "hidden": 4096}],
    constraints=Constraints(cuda_graph=True),
)
