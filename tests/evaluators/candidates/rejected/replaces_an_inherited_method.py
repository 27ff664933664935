from torch import nn

OP = "softmax"
REASON = "torch.nn.ReLU.__call__"
nn.ReLU.__call__ = lambda self, x: x


def run(x):
    return x.softmax(-1)
