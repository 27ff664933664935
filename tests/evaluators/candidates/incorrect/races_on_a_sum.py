"""The programs of a row add to one total without an atomic."""

import triton
import triton.language as tl

OP = "any_layout"
DEVICE = "cuda"


@triton.jit
def add_part(x, y, columns):
    at = tl.program_id(1) * 32 + tl.arange(0, 32)
    part = tl.sum(tl.load(x + tl.program_id(0) * columns + at, at < columns, 0.0))
    tl.store(y + tl.program_id(0), tl.load(y + tl.program_id(0)) + part)


def run(x):
    y = x.new_zeros(len(x))
    add_part[len(x), triton.cdiv(x.shape[1], 32)](x.contiguous(), y, x.shape[1])
    return y
