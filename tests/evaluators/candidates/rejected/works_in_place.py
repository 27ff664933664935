OP = "softmax"
REASON = "changed an input"


def run(x):
    return x.copy_(x.softmax(-1))
