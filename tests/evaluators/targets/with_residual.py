import torch

from warpsmith import Context, Tensor


def reference(x):
    return x.softmax(-1), x


context = Context(
    reference,
    inputs={"x": Tensor("rows", "columns", dtype=torch.float32)},
    workloads=[{"rows": 16, "columns": 2048}],
)
