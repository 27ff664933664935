"""Its kernel is the baseline's, and its Python sleeps."""

import time

OP = "softmax"


def run(x):
    time.sleep(0.01)
    return x.softmax(-1)
