"""The next call overwrites the result of this one."""

import torch

OP = "softmax"
REASON = "an earlier call returned"
buffers = {}


def run(x):
    return buffers.setdefault(x.shape, torch.empty_like(x)).copy_(x.softmax(-1))
