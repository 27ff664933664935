OP = "any_layout"
REASON = "x broadcast"


def run(x):
    return x.sum(-1) * (x.stride(0) // x.stride(0))
