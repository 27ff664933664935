"""The buffer outlives the call, but holds no result."""

import torch

OP = "softmax"
buffers = {}


def run(x):
    if x.shape not in buffers:
        buffers[x.shape] = torch.empty_like(x, dtype=torch.float32)
    return buffers[x.shape].copy_(x).softmax(-1).to(x.dtype)
