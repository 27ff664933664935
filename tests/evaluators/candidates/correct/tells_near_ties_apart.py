"""In fp32 it sees differences that the reference rounds away."""

OP = "best_product"


def run(x, w):
    return (x.float() @ w.float()).argmax(-1)
