OP = "softmax"
REASON = "On large inputs"


def run(x):
    powers = x.float().exp()
    return (powers / powers.sum(-1, keepdim=True)).to(x.dtype)
