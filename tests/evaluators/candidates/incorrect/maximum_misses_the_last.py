OP = "long_maximum"


def run(x):
    return x[:, :-1].amax(-1)
