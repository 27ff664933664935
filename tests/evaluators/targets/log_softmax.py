import torch

from warpsmith import Context, Tensor


def reference(x):
    return x.log_softmax(-1)


context = Context(
    reference,
    inputs={"x": Tensor("rows", "columns", dtype=torch.float32, special=(-torch.inf,))},
    workloads=[{"rows": 16, "columns": 4096}],
)
