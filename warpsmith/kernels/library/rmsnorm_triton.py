"""Memory limits RMSNorm, so a program holds its row in registers and reads it once.

With few tokens, latency is the limit instead. The weight is then fetched beside the row and not
after the sum, and several programs may share the writing of one row.
"""

import torch
import triton
import triton.language as tl

CONFIGS = [
    {"per_thread": per_thread, "parts": parts}
    for per_thread, parts in ((16, 1), (32, 1), (8, 1), (16, 4), (8, 4), (16, 8), (16, 2))
]


@triton.jit
def _rmsnorm(x, weight, y, hidden, share, eps, BLOCK: tl.constexpr, PART: tl.constexpr) -> None:
    start = tl.program_id(0).to(tl.int64) * hidden
    columns = tl.arange(0, BLOCK)
    mine = tl.program_id(1) * PART + tl.arange(0, PART)
    row = tl.load(x + start + columns, columns < hidden, 0.0).to(tl.float32)
    gain = tl.load(weight + mine, mine < hidden, 0.0).to(tl.float32)
    part = row if PART == BLOCK else tl.load(x + start + mine, mine < hidden, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) * share + eps)
    tl.store(y + start + mine, part * gain * scale, mine < hidden)


def run(
    x: torch.Tensor, weight: torch.Tensor, per_thread: int = 16, parts: int = 1
) -> torch.Tensor:
    tokens, hidden = x.shape
    y = torch.empty_like(x)
    block = max(512, 1 << (hidden - 1).bit_length())
    warps = min(32, max(1, block // (32 * per_thread)))
    _rmsnorm[tokens, parts](
        x, weight, y, hidden, 1 / hidden, 1e-6, block, block // parts, num_warps=warps
    )
    return y
