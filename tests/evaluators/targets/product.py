import torch

from warpsmith import Context, Tensor


def reference(a, b):
    return a @ b


context = Context(
    reference,
    inputs={"a": Tensor("m", "k", dtype=torch.float32), "b": Tensor("k", "n", dtype=torch.float32)},
    workloads=[{"m": 16, "k": 4096, "n": 32}],
)
