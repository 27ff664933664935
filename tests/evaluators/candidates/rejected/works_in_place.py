OP = "softmax"
REASON = "changed input 0"


def run(x):
    return x.copy_(x.softmax(-1))
