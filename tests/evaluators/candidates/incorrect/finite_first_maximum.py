"""Minus 10,000 stands in for minus infinity."""

OP = "softmax"
REASON = "On very negative inputs"


def run(x):
    powers = (x.float() - x.float().amax(-1, keepdim=True).clamp(min=-1e4)).exp()
    return (powers / powers.sum(-1, keepdim=True)).to(x.dtype)
