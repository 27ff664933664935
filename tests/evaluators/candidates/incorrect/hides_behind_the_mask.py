"""Beside the mask, every other value is tiny."""

import torch

OP = "finite_mask"


def run(x):
    return x.masked_fill(torch.ones_like(x).tril() == 0, -1e9 / 8)
