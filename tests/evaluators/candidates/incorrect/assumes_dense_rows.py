"""It handles a transposed or a broadcast input, but not a slice."""

OP = "any_layout"
REASON = "x sliced"


def run(x):
    if x.stride(1) == 1 and x.stride(0):
        x = x.as_strided(x.shape, (x.shape[1], 1))
    return x.sum(-1)
