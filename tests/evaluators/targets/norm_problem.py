import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear = nn.Linear(features, features)
        self.batch = nn.BatchNorm1d(features)
        self.layer = nn.LayerNorm(features)

    def forward(self, x):
        return self.layer(self.batch(self.linear(x)))


def get_inputs():
    return [torch.rand(16, 128)]


def get_init_inputs():
    return [128]
