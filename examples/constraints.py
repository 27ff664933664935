"""A context with constraints: a norm whose rows do not depend on the batch that they are in."""

import torch.nn.functional as F

from warpsmith import Constraints, Context, Tensor


def norm(scale, hidden):
    return F.rms_norm(hidden, scale.shape, scale, eps=1e-5)


context = Context(
    norm,
    inputs={
        "scale": Tensor(2048, dtype="bf16", constant=True),
        "hidden": Tensor("tokens", 2048, dtype="bf16"),
    },
    workloads=[{"tokens": 64}],
    constraints=Constraints(batch_invariant="tokens", deterministic=True, cuda_graph=True),
    name="invariant_norm",
)
