import torch

OP = "softmax"
DEVICE = "cuda"


def run(x):
    torch.cuda._sleep(20_000_000_000)
    return x.softmax(-1)
