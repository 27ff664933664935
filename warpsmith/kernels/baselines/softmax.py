"""Turns each row of logits into probabilities."""

import torch

from warpsmith import Constraints, Context, Tensor


def softmax(x: torch.Tensor) -> torch.Tensor:
    return torch.softmax(x, -1)


context = Context(
    softmax,
    inputs={"x": Tensor("rows", "columns", dtype=torch.bfloat16, special=(-torch.inf,))},
    workloads=[{"rows": 8, "columns": 131072}, {"rows": 2048, "columns": 131072}],
    cpu_workloads=[{"rows": 2, "columns": 131072}, {"rows": 64, "columns": 32768}],
    constraints=Constraints(cuda_graph=True),
    hints="Masked logits are minus infinity, sometimes for long stretches of a row.",
)
