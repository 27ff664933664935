import torch

from warpsmith import Context, Tensor


def reference(x):
    return x.cumprod(-1)


context = Context(
    reference,
    inputs={"x": Tensor("rows", "columns", dtype=torch.float32)},
    workloads=[{"rows": 16, "columns": 2048}],
)
