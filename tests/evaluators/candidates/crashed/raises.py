OP = "softmax"
REASON = "line 6: ZeroDivisionError"


def run(x):
    return 1 / 0
