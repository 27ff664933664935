"""Rounds at the size of the logits, where the reference subtracts their maximum first."""

OP = "cross_entropy"


def run(logits, target):
    wide = logits.float()
    chosen = wide.gather(1, target.clamp(min=0)[:, None])[:, 0]
    return (wide.logsumexp(-1) - chosen).masked_fill(target == -100, 0)
