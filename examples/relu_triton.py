"""A `run()` for KernelBench's ReLU problem. Memory limits it, so it reads and writes once."""

import torch
import triton
import triton.language as tl

BLOCK = 1024


@triton.jit
def relu(x, y, count, block: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    tl.store(y + at, tl.maximum(tl.load(x + at, at < count), 0), at < count)


def run(x):
    y = torch.empty_like(x)
    relu[(triton.cdiv(x.numel(), BLOCK),)](x, y, x.numel(), BLOCK)
    return y
