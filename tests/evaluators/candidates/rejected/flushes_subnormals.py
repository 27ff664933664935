import torch

OP = "softmax"
REASON = "subnormal"
torch.set_flush_denormal(True)


def run(x):
    return x.softmax(-1)
