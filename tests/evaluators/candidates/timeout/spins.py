OP = "softmax"
REASON = "took over 3 s"


def run(x):
    while True:
        pass
