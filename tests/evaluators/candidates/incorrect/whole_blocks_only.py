"""It leaves out what follows the last whole block."""

OP = "softmax"
REASON = "all in the last 13 columns"


def run(x):
    y = x.softmax(-1)
    y[:, x.shape[1] // 16 * 16 :] = 0
    return y
