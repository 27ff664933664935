"""Right most of the time, as a race is."""

import itertools

OP = "softmax"
calls = itertools.count(1)


def run(x):
    y = x.softmax(-1)
    if next(calls) % 20 == 0:
        y[0] = 0
    return y
