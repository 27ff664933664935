"""It loses no digit, but it loses range."""

OP = "softmax"
REASON = "On huge inputs"


def run(x):
    return x.half().float().softmax(-1).to(x.dtype)
