import triton
import triton.language as tl

OP = "softmax"
REASON = "candidate.py, line 10: "


@triton.jit
def kernel(x):
    tl.load(x + tl.arange(0, 100))


def run(x):
    kernel[(1,)](x)
