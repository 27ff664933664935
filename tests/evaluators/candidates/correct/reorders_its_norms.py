"""It also keeps the running statistics itself, and has a buffer of its own."""

import torch
from torch import nn

OP = "twin_norms_problem"


class ModelNew(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.second = nn.LayerNorm(features)
        self.first = nn.LayerNorm(features)
        self.negative = nn.Parameter(torch.full([1], 0.25))
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("variance", torch.ones(features))
        self.register_buffer("nothing", torch.zeros(features))

    def forward(self, x):
        return (self.second(self.first(x).prelu(self.negative)) - self.mean + self.nothing) * (
            self.variance + 1e-5
        ).rsqrt()
