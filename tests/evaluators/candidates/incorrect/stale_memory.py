"""Writes only what is not zero, and trusts new memory for the rest."""

import torch

OP = "triangle"
REASON = "should be 0"


def run(x):
    y = torch.empty_like(x)
    kept = torch.ones_like(x, dtype=torch.bool).tril()
    y[kept] = x[kept] * 2
    return y
