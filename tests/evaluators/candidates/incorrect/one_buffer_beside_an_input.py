import torch

OP = "with_residual"
REASON = "an earlier call returned"
buffers = {}


def run(x):
    y = buffers.setdefault(x.shape, torch.empty_like(x))
    return y.copy_(x.softmax(-1)), x
