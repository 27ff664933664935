"""The activation between the products of a gated MLP."""

import torch
import torch.nn.functional as F

from warpsmith import Constraints, Context, Tensor


def swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return F.silu(gate) * up


half = Tensor("tokens", "inner", dtype=torch.bfloat16, layouts=("contiguous", "sliced"))
context = Context(
    swiglu,
    inputs={"gate": half, "up": half},
    workloads=[{"tokens": 8, "inner": 14336}, {"tokens": 8192, "inner": 14336}],
    cpu_workloads=[{"tokens": 8, "inner": 14336}, {"tokens": 64, "inner": 14336}],
    constraints=Constraints(cuda_graph=True),
)
