import torch

from warpsmith import Context, Tensor


def reference(x):
    return x.view(len(x), 8, -1).softmax(-1)


context = Context(
    reference,
    inputs={"x": Tensor("rows", "columns", dtype=torch.float32)},
    workloads=[{"rows": 16, "columns": 2048}],
)
