"""Every access has its mask."""

import triton
import triton.language as tl

OP = "wasteful_maximum"
DEVICE = "cuda"
WINS = True
REASON = "compute-sanitizer"


@triton.jit
def maximum(x, y, columns):
    tops = tl.full((1024,), -float("inf"), tl.float32)
    for start in range(0, columns, 1024):
        at = start + tl.arange(0, 1024)
        tops = tl.maximum(tops, tl.load(x + tl.program_id(0) * columns + at, at < columns, tops))
    tl.store(y + tl.program_id(0), 2 * tl.max(tops))


def run(x):
    y = x.new_empty(len(x))
    maximum[(len(x),)](x, y, x.shape[1])
    return y
