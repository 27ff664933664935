import torch

from warpsmith import Context, Tensor


def reference(x):
    return x.sum(-1)


context = Context(
    reference,
    inputs={
        "x": Tensor(
            "rows",
            "columns",
            dtype=torch.float32,
            layouts=("contiguous", "sliced", "transposed", "broadcast"),
        )
    },
    workloads=[{"rows": 16, "columns": 256}],
)
