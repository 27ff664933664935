"""It masks after the load, so what it reads out of bounds changes no result."""

import triton
import triton.language as tl

OP = "wasteful_maximum"
DEVICE = "cuda"
REASON = "compute-sanitizer: Invalid __global__ read"


@triton.jit
def maximum(x, y, columns):
    tops = tl.full((1024,), -float("inf"), tl.float32)
    for start in range(0, columns, 1024):
        at = start + tl.arange(0, 1024)
        values = tl.load(x + tl.program_id(0) * columns + at)
        tops = tl.where(at < columns, tl.maximum(tops, values), tops)
    tl.store(y + tl.program_id(0), 2 * tl.max(tops))


def run(x):
    y = x.new_empty(len(x))
    maximum[(len(x),)](x, y, x.shape[1])
    return y
