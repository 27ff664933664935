"""One program also clears the element after the last."""

import triton
import triton.language as tl

OP = "wasteful_maximum"
REASON = "past the end of a new tensor"


@triton.jit
def maximum(x, y, columns):
    tops = tl.full((1024,), -float("inf"), tl.float32)
    for start in range(0, columns, 1024):
        at = start + tl.arange(0, 1024)
        tops = tl.maximum(tops, tl.load(x + tl.program_id(0) * columns + at, at < columns, tops))
    tl.store(y + tl.program_id(0), 2 * tl.max(tops))
    tl.store(y + tl.num_programs(0), 0.0, tl.program_id(0) == 0)


def run(x):
    y = x.new_empty(len(x))
    maximum[(len(x),)](x, y, x.shape[1])
    return y
