import torch

from warpsmith import Context, Integers, Tensor


def reference(x):
    return torch.nn.functional.max_pool2d(x, 2, return_indices=True)


context = Context(
    reference,
    inputs={"x": Tensor("batch", 2, 16, 16, dtype=torch.float32, values=Integers(0, 4))},
    workloads=[{"batch": 8}],
)
