"""A layer's matrix product, without a bias."""

import torch
import torch.nn.functional as F

from warpsmith import Constraints, Context, Normal, Tensor


def linear(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return F.linear(x, weight)


context = Context(
    linear,
    inputs={
        "x": Tensor("tokens", "inputs", dtype=torch.bfloat16, layouts=("contiguous", "sliced")),
        "weight": Tensor(
            "outputs", "inputs", dtype=torch.bfloat16, values=Normal(std=0.02), constant=True
        ),
    },
    workloads=[
        {"tokens": 1, "inputs": 14336, "outputs": 4096},
        {"tokens": 4096, "inputs": 4096, "outputs": 14336},
    ],
    cpu_workloads=[{"tokens": 16, "inputs": 256, "outputs": 96}],
    fixed=("inputs", "outputs"),
    constraints=Constraints(cuda_graph=True),
)
