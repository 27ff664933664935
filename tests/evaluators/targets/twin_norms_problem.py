import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.first = nn.LayerNorm(features)
        self.slope = nn.PReLU()
        self.second = nn.LayerNorm(features)
        self.batch = nn.BatchNorm1d(features, affine=False)

    def forward(self, x):
        return self.batch(self.second(self.slope(self.first(x))))


def get_inputs():
    return [torch.rand(16, 128)]


def get_init_inputs():
    return [128]
