"""A context: the activation of a gated MLP, at the sizes of one model."""

import torch
import torch.nn.functional as F

from warpsmith import Context, Tensor, Workload


def swiglu(gate, up):
    return F.silu(gate) * up


activations = Tensor("tokens", "width", dtype=torch.bfloat16)
context = Context(
    swiglu,
    inputs={"gate": activations, "up": activations},
    workloads=[Workload({"tokens": 8, "width": 14336}, weight=9), {"tokens": 4096, "width": 14336}],
    cpu_workloads=[{"tokens": 128, "width": 14336}],
    name="my_swiglu",
)
