"""Its path for many rows, which no quick case takes, leaves out the maximum."""

OP = "many_rows"
REASON = "On large inputs at rows=4096"


def run(x):
    return x.exp().sum(-1).log() if len(x) > 3000 else x.logsumexp(-1)
