import torch

OP = "softmax"
REASON = "values are wrong"


def run(x):
    return torch.zeros_like(x)
