"""As when an autotuner runs an accumulating kernel many times."""

OP = "softmax"
seen = set()


def run(x):
    runs = 1 if x.shape in seen else 3
    seen.add(x.shape)
    return x.softmax(-1) * runs
