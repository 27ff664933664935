"""It has minus infinity exactly where the reference has."""

OP = "log_softmax"


def run(x):
    shifted = x - x.amax(-1, keepdim=True)
    return shifted - shifted.exp().sum(-1, keepdim=True).log()
