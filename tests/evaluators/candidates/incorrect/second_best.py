OP = "best_product"


def run(x, w):
    return (x @ w).topk(2).indices[:, 1].clone()
