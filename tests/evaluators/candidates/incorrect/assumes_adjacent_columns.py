OP = "any_layout"
REASON = "x transposed"


def run(x):
    return x.as_strided(x.shape, (x.stride(0), 1)).sum(-1)
