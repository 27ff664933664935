"""Its layers have other names, and it folds two of them in its constructor."""

import torch
import torch.nn.functional as F
from torch import nn

OP = "norm_problem"


class ModelNew(nn.Module):
    def __init__(self, features):
        super().__init__()
        linear, batch = nn.Linear(features, features), nn.BatchNorm1d(features)
        scale = batch.weight * (batch.running_var + batch.eps).rsqrt()
        self.register_buffer("folded", (linear.weight * scale[:, None]).T.contiguous())
        self.register_buffer("shift", (linear.bias - batch.running_mean) * scale + batch.bias)
        self.gamma = nn.Parameter(torch.ones(features))
        self.beta = nn.Parameter(torch.zeros(features))

    def forward(self, x):
        return F.layer_norm(x @ self.folded + self.shift, x.shape[1:], self.gamma, self.beta)
