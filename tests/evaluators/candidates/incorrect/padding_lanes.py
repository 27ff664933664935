"""The lanes that fill the row up to a power of two count in the variance."""

import torch.nn.functional as F

OP = "layernorm_1536"


def run(x):
    centred = F.pad(x, (0, 512)) - x.mean(-1, keepdim=True)
    variance = centred.square().sum(-1, keepdim=True) / 1536
    return centred[:, :1536] * (variance + 1e-5).rsqrt()
