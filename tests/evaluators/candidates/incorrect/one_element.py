"""One wrong element in 65,536."""

OP = "softmax"
REASON = "all in row 11 and column 3000"


def run(x):
    y = x.softmax(-1)
    if x.shape == (16, 4096):
        y[11, 3000] += 1e-3
    return y
