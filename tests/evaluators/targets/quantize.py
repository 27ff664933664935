import torch

from warpsmith import Context, Tensor


def reference(x):
    return (x / (x.abs().amax(-1, True) / 127)).round().to(torch.int8)


context = Context(
    reference,
    inputs={"x": Tensor("rows", "columns", dtype=torch.float32)},
    workloads=[{"rows": 256, "columns": 4096}],
)
