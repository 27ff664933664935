import triton
import triton.language as tl

OP = "any_layout"


@triton.jit
def total(x, y, columns, row_step, column_step):
    sums = tl.zeros((256,), tl.float32)
    for start in range(0, columns, 256):
        at = start + tl.arange(0, 256)
        sums += tl.load(x + tl.program_id(0) * row_step + at * column_step, at < columns, 0.0)
    tl.store(y + tl.program_id(0), tl.sum(sums))


def run(x):
    y = x.new_empty(len(x))
    total[(len(x),)](x, y, x.shape[1], *x.stride())
    return y
