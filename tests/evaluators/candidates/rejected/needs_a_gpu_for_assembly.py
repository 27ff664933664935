"""It may be right, but only a GPU can tell."""

import torch
import triton
import triton.language as tl

OP = "tanh"
DEVICE = "cpu"
REASON = "needs --device cuda"


@triton.jit
def _tanh(x, y, count):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    values = [tl.load(x + at, at < count)]
    result = tl.inline_asm_elementwise(
        "tanh.approx.f32 $0, $1;", "=f,f", values, tl.float32, True, 1
    )
    tl.store(y + at, result, at < count)


def run(x):
    y = torch.empty_like(x)
    _tanh[(triton.cdiv(x.numel(), 1024),)](x, y, x.numel())
    return y
