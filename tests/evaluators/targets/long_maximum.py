import torch

from warpsmith import Context, Tensor


def reference(x):
    return x.amax(-1)


context = Context(
    reference,
    inputs={"x": Tensor("rows", 65536, dtype=torch.float32)},
    workloads=[{"rows": 8}],
)
