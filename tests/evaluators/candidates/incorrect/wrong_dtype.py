OP = "softmax"
REASON = "must be torch.bfloat16"


def run(x):
    return x.float().softmax(-1)
