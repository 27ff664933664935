"""A few values in a million round the other way."""

import torch

OP = "quantize"


def run(x):
    return (x * (127 / x.abs().amax(-1, True))).round().to(torch.int8)
