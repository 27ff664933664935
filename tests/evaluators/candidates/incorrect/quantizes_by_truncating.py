import torch

OP = "quantize"


def run(x):
    return (x / (x.abs().amax(-1, True) / 127)).to(torch.int8)
