"""The feed-forward block of Llama, Qwen and Mistral."""

import torch
import torch.nn.functional as F

from warpsmith import Constraints, Context, Normal, Tensor


def gated_mlp(
    x: torch.Tensor, gate: torch.Tensor, up: torch.Tensor, down: torch.Tensor
) -> torch.Tensor:
    return F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)


def weight(*axes: str) -> Tensor:
    return Tensor(*axes, dtype=torch.bfloat16, values=Normal(std=0.02), constant=True)


context = Context(
    gated_mlp,
    inputs={
        "x": Tensor("tokens", "hidden", dtype=torch.bfloat16, layouts=("contiguous", "sliced")),
        "gate": weight("inner", "hidden"),
        "up": weight("inner", "hidden"),
        "down": weight("hidden", "inner"),
    },
    workloads=[
        {"tokens": 1, "hidden": 2048, "inner": 8192},
        {"tokens": 16, "hidden": 4096, "inner": 14336},
    ],
    cpu_workloads=[{"tokens": 16, "hidden": 128, "inner": 192}],
    fixed=("hidden", "inner"),
    constraints=Constraints(cuda_graph=True),
)
