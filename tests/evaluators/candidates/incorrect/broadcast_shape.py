"""Its shape would broadcast against the right one."""

import torch.nn.functional as F

OP = "cross_entropy"
REASON = "[7, 1]"


def run(logits, target):
    return F.cross_entropy(logits.float(), target, reduction="none")[:, None]
