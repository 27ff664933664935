import torch

from warpsmith import Context, Integers, Tensor


def reference(x):
    return x.argsort(-1)[:, :3]


context = Context(
    reference,
    inputs={"x": Tensor("rows", 256, dtype=torch.float32, values=Integers(0, 50))},
    workloads=[{"rows": 16}],
)
