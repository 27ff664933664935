"""It ruins its CUDA context."""

import torch

OP = "softmax"
DEVICE = "cuda"


def run(x):
    return x[torch.full((len(x),), 1 << 30, device=x.device)]
