OP = "softmax"
REASON = "CONFIGS must be a list"
CONFIGS = [128, 256]


def run(x):
    return x.softmax(-1)
