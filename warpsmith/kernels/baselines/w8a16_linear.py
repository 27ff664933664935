"""A product with int8 weights, which have a scale for each output."""

import torch
import torch.nn.functional as F

from warpsmith import Constraints, Context, Integers, Tensor, Uniform


def w8a16_linear(x: torch.Tensor, weight: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    if x.dtype == scale.dtype == torch.float16:  # where a long row overflows before its scale
        return F.linear(x, weight * scale[:, None])
    return F.linear(x, weight.to(x.dtype)) * scale


context = Context(
    w8a16_linear,
    inputs={
        "x": Tensor("tokens", "inputs", dtype=torch.bfloat16, layouts=("contiguous", "sliced")),
        "weight": Tensor(
            "outputs", "inputs", dtype=torch.int8, values=Integers(-128, 128), constant=True
        ),
        "scale": Tensor(
            "outputs", dtype=torch.bfloat16, values=Uniform(-2e-3, 2e-3), constant=True
        ),
    },
    workloads=[{"tokens": tokens, "inputs": 4096, "outputs": 14336} for tokens in (1, 16)],
    cpu_workloads=[{"tokens": 16, "inputs": 256, "outputs": 96}],
    fixed=("inputs", "outputs"),
    constraints=Constraints(cuda_graph=True),
)
