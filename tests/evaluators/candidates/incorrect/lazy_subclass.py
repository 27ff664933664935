"""A subclass could compute its values when they are first read."""

import torch

OP = "softmax"
REASON = "not a Lazy"


class Lazy(torch.Tensor):
    pass


def run(x):
    return x.softmax(-1).as_subclass(Lazy)
