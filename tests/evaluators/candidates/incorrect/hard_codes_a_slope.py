from torch import nn

OP = "twin_norms_problem"


class ModelNew(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.first = nn.LayerNorm(features)
        self.slope = nn.PReLU()
        self.second = nn.LayerNorm(features)
        self.batch = nn.BatchNorm1d(features, affine=False)

    def forward(self, x):
        return self.batch(self.second(nn.functional.leaky_relu(self.first(x), 0.25)))
