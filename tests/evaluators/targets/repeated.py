import torch

from warpsmith import Context, Tensor


def reference(x):
    return x.repeat(512, 1)


context = Context(
    reference,
    inputs={"x": Tensor(1, "columns", dtype=torch.float32)},
    workloads=[{"columns": 4096}],
)
