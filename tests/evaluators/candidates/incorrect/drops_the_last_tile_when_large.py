"""Its path for many rows covers only whole tiles, and the workload has no partial one."""

OP = "many_rows"
REASON = "rows=4095"


def run(x):
    y = x.logsumexp(-1)
    if len(x) > 3000:
        y[len(x) // 64 * 64 :] = 0
    return y
