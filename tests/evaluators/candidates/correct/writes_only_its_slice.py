OP = "slice_in_place"


def run(x):
    x.add_(x + x)
