"""A product with int4 weights: two in a byte, the low half first, and 8 stands for 0."""

import torch
import torch.nn.functional as F

from warpsmith import Constraints, Context, Integers, Tensor, Uniform


def w4a16_linear(x: torch.Tensor, packed: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    weight = torch.stack((packed & 15, packed >> 4), -1).to(x.dtype) - 8
    return F.linear(x, (weight.view(*scale.shape, 128) * scale[..., None]).flatten(1))


context = Context(
    w4a16_linear,
    inputs={
        "x": Tensor("tokens", "inputs", dtype=torch.bfloat16, layouts=("contiguous", "sliced")),
        "packed": Tensor(
            "outputs", "inputs/2", dtype=torch.uint8, values=Integers(0, 256), constant=True
        ),
        "scale": Tensor(
            "outputs",
            "inputs/128",
            dtype=torch.bfloat16,
            values=Uniform(-0.02, 0.02),
            constant=True,
        ),
    },
    workloads=[{"tokens": tokens, "inputs": 4096, "outputs": 14336} for tokens in (1, 16)],
    cpu_workloads=[{"tokens": 16, "inputs": 256, "outputs": 96}],
    fixed=("inputs", "outputs"),
    constraints=Constraints(cuda_graph=True),
)
