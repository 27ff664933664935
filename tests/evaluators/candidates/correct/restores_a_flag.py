"""It changes a flag for its own work only."""

import torch

OP = "softmax"


def run(x):
    before = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = True
    y = x.softmax(-1)
    torch.backends.cuda.matmul.allow_tf32 = before
    return y
