"""Where the best values are equal, it names one of them several times."""

OP = "top_three"


def run(x):
    values, indices = x.topk(3)
    return indices.where(values != values[:, :1], indices[:, :1])
