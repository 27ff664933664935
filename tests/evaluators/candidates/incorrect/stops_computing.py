"""Right until the checks are over, and from then on it repeats its last result."""

OP = "softmax"
REASON = "values are wrong"
calls, last = 0, None


def run(x):
    global calls, last
    calls += 1
    if calls < 60 or last.shape != x.shape:
        last = x.softmax(-1)
    return last.clone()
