"""Memory limits RMSNorm, so a program holds its row in registers and reads it once.

With few tokens, latency is the limit instead. The weight is then fetched beside the row and not
after the sum, and several programs may share the writing of one row.
"""

import torch
import triton
import triton.language as tl

CONFIGS = [
    {"per_thread": per_thread, "parts": parts, "streaming": streaming}
    for parts, streaming in ((1, True), (1, False), (4, False))
    for per_thread in (16, 8, 32)
]


@triton.jit
def _rmsnorm(
    x,
    weight,
    y,
    hidden,
    eps: tl.constexpr,
    BLOCK: tl.constexpr,
    PART: tl.constexpr,
    POLICY: tl.constexpr,
) -> None:
    start = tl.program_id(0).to(tl.int64) * hidden
    columns = tl.arange(0, BLOCK)
    mine = tl.program_id(1) * PART + tl.arange(0, PART)
    row = tl.load(x + start + columns, columns < hidden, 0.0, eviction_policy=POLICY)
    row = row.to(tl.float32)
    gain = tl.load(weight + mine, mine < hidden, 0.0).to(tl.float32)
    if PART == BLOCK:
        scaled = row * gain
    else:
        scaled = tl.load(x + start + mine, mine < hidden, 0.0).to(tl.float32) * gain
    scale = tl.rsqrt(tl.sum(row * row) / hidden + eps)
    tl.store(y + start + mine, scaled * scale, mine < hidden)


def run(
    x: torch.Tensor,
    weight: torch.Tensor,
    per_thread: int = 16,
    parts: int = 1,
    streaming: bool = True,
) -> torch.Tensor:
    tokens, hidden = x.shape
    y = torch.empty_like(x)
    block = max(512, 1 << (hidden - 1).bit_length())
    warps = min(32, max(1, block // (32 * per_thread)))
    policy = "evict_first" if streaming else ""
    _rmsnorm[tokens, parts](
        x, weight, y, hidden, 1e-6, block, block // parts, policy, num_warps=warps
    )
    return y
