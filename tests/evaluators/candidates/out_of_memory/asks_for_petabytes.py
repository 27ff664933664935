OP = "softmax"


def run(x):
    return x.new_ones(1 << 50)
