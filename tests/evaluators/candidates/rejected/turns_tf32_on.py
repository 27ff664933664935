"""Every later product in the program would lose precision."""

import torch

OP = "softmax"
REASON = "the precision of fp32 matrix products"
torch.backends.cuda.matmul.allow_tf32 = True


def run(x):
    return x.softmax(-1)
