import torch

from warpsmith import Context, Tensor


def reference(x, w):
    return (x @ w).argmax(-1)


context = Context(
    reference,
    inputs={
        "x": Tensor("rows", 64, dtype=torch.bfloat16),
        "w": Tensor(64, 512, dtype=torch.bfloat16),
    },
    workloads=[{"rows": 2048}],
)
