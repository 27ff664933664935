import torch

from warpsmith import Constraints, Context, Tensor


def reference(x):
    x.mul_(3)


context = Context(
    reference,
    inputs={"x": Tensor("rows", "columns", dtype=torch.float32, layouts=("sliced",))},
    workloads=[{"rows": 16, "columns": 256}],
    constraints=Constraints(mutates=("x",)),
)
