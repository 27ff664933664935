OP = "cross_entropy"
REASON = "On special inputs"


def run(logits, target):
    return -logits.float().log_softmax(-1).gather(1, target.clamp(min=0)[:, None])[:, 0]
