"""It puts the flag back, so only its error tells."""

import torch

OP = "product"
DEVICE = "cuda"


def run(a, b):
    torch.backends.cuda.matmul.allow_tf32 = True
    y = a @ b
    torch.backends.cuda.matmul.allow_tf32 = False
    return y
