"""Near zero it cancels, and is off by an epsilon of 1."""

OP = "tanh"


def run(x):
    return 2 * (2 * x).sigmoid() - 1
