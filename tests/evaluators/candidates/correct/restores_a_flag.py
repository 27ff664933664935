"""It changes a flag for its own work only."""

import torch

OP = "softmax"


def run(x):
    with torch.backends.cudnn.flags(enabled=False):
        return x.softmax(-1)
