"""A power of two and a reciprocal, with the maximum folded into a multiply-add."""

OP = "softmax"


def run(x):
    scaled = x.float() * 1.44269504
    powers = (scaled - scaled.amax(-1, keepdim=True)).exp2()
    return (powers * powers.sum(-1, keepdim=True).reciprocal()).to(x.dtype)
