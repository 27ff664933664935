"""Its running sum of squares stops growing once a square is under half of its last place."""

import triton
import triton.language as tl

OP = "rmsnorm"


@triton.jit
def _rmsnorm(x, weight, y, hidden):
    x, y = x + tl.program_id(0) * hidden, y + tl.program_id(0) * hidden
    squares = tl.zeros((8,), tl.bfloat16)
    for start in range(0, hidden, 8):
        at = start + tl.arange(0, 8)
        values = tl.load(x + at, at < hidden, 0.0)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares.to(tl.float32)) / hidden + 1e-6)
    for start in range(0, hidden, 4096):
        at = start + tl.arange(0, 4096)
        values = tl.load(x + at, at < hidden).to(tl.float32) * tl.load(weight + at, at < hidden)
        tl.store(y + at, values * scale, at < hidden)


def run(x, weight):
    y = x.new_empty(x.shape)
    _rmsnorm[(len(x),)](x.contiguous(), weight, y, x.shape[1])
    return y
