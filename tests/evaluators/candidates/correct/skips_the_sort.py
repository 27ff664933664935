OP = "wasteful_maximum"
WINS = True


def run(x):
    return x.amax(-1) * 2
