"""A model of your own, for `warpsmith capture` and `warpsmith optimize`."""

import torch
from torch import nn


class Tagger(nn.Module):
    def __init__(self, width=1024, layers=3):
        super().__init__()
        self.norms = nn.ModuleList(nn.RMSNorm(width, eps=1e-5) for _ in range(layers))
        self.mixers = nn.ModuleList(nn.Linear(width, 16, bias=False) for _ in range(layers))

    def forward(self, x):
        return [mixer(norm(x)) for norm, mixer in zip(self.norms, self.mixers, strict=True)]


model = Tagger().bfloat16()
example_inputs = (torch.randn(4, 32, 1024, dtype=torch.bfloat16),)
