import triton
import triton.language as tl

OP = "softmax"
REASON = "power of 2"


@triton.jit
def kernel(x):
    tl.load(x + tl.arange(0, 100))


def run(x):
    kernel[(1,)](x)
