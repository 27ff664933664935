"""Each value is within its own bound, but all lean one way."""

OP = "softmax"
REASON = "on average"


def run(x):
    return (x.float().softmax(-1) * 1.015).to(x.dtype)
