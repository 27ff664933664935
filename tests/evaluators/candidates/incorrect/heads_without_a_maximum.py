"""Its reference refuses odd sizes, which must not cost it the harsh values."""

OP = "heads"


def run(x):
    powers = x.view(len(x), 8, -1).exp()
    return powers / powers.sum(-1, True)
