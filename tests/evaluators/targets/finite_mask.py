import torch

from warpsmith import Context, Tensor


def reference(x):
    return x.masked_fill(torch.ones_like(x).tril() == 0, -1e9) / 8


context = Context(
    reference,
    inputs={"x": Tensor("rows", "columns", dtype=torch.float32)},
    workloads=[{"rows": 16, "columns": 2048}],
)
