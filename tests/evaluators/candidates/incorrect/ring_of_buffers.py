"""A result lasts for twenty calls."""

import torch

OP = "softmax"
REASON = "an earlier call returned"
rings = {}


def run(x):
    ring = rings.setdefault(x.shape, [])
    ring.append(ring.pop(0) if len(ring) == 20 else torch.empty_like(x))
    return ring[-1].copy_(x.softmax(-1))
