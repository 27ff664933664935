"""The loss of each row of logits against its target class."""

import torch
import torch.nn.functional as F

from warpsmith import Constraints, Context, Integers, Normal, Tensor


def cross_entropy(logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    return F.cross_entropy(logits.float(), target, reduction="none")


context = Context(
    cross_entropy,
    inputs={
        "logits": Tensor(
            "rows", "vocab", dtype=torch.bfloat16, values=Normal(std=3), special=(-torch.inf,)
        ),
        "target": Tensor("rows", dtype=torch.int64, values=Integers(0, "vocab"), special=(-100,)),
    },
    workloads=[{"rows": 8192, "vocab": 32000}, {"rows": 4096, "vocab": 128256}],
    cpu_workloads=[{"rows": 64, "vocab": 32000}, {"rows": 32, "vocab": 128256}],
    constraints=Constraints(cuda_graph=True),
    hints="A target of -100 marks padding, whose loss is 0. Masked logits are minus infinity.",
)
