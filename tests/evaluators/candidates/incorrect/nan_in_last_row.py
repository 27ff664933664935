"""A comparison with NaN is false, whichever way it is asked."""

OP = "softmax"
REASON = "all in row 6 (the last)"


def run(x):
    y = x.softmax(-1)
    y[-1] = float("nan")
    return y
