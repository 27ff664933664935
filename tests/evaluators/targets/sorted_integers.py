import torch

from warpsmith import Context, Integers, Tensor


def reference(x):
    return x.sort(-1).values


context = Context(
    reference,
    inputs={"x": Tensor("rows", "columns", dtype=torch.int32, values=Integers(0, 1 << 20))},
    workloads=[{"rows": 4, "columns": 1024}],
)
