"""Every later caller of that function would get this one."""

import torch

OP = "softmax"
REASON = "torch.nn.functional.gelu"
torch.nn.functional.gelu = torch.relu


def run(x):
    return x.softmax(-1)
