import torch

from warpsmith import Context, Integers, Tensor


def reference(x):
    return x.topk(3).indices


context = Context(
    reference,
    inputs={"x": Tensor("rows", "columns", dtype=torch.float32, values=Integers(0, 50))},
    workloads=[{"rows": 16, "columns": 256}],
)
