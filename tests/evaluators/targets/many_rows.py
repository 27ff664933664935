import torch

from warpsmith import Context, Tensor


def reference(x):
    return x.logsumexp(-1)


context = Context(
    reference,
    inputs={"x": Tensor("rows", 512, dtype=torch.float32)},
    workloads=[{"rows": 4096}],
)
