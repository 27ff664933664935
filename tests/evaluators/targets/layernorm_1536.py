import torch

from warpsmith import Context, Tensor


def reference(x):
    return torch.layer_norm(x, [1536])


context = Context(
    reference, inputs={"x": Tensor("rows", 1536, dtype=torch.float32)}, workloads=[{"rows": 16}]
)
