"""Memory limits RMSNorm, so a program holds its row in registers and reads it once.

With few tokens, latency is the limit instead. The weight is then fetched beside the row and not
after the sum, and several programs may share the writing of one row.
"""

import torch
import triton
import triton.language as tl

# With `evict`, what was read leaves L2 first, and more of the output stays for the next op.
CONFIGS = [
    {"per_thread": per_thread, "parts": parts, "evict": evict}
    for per_thread, parts, evict in (
        (16, 1, False),
        (32, 1, False),
        (8, 1, False),
        (16, 1, True),
        (32, 1, True),
        (8, 1, True),
        (16, 2, False),
        (16, 4, False),
        (8, 4, False),
        (16, 8, False),
        (32, 4, False),
    )
]


@triton.jit
def _rmsnorm(
    x, weight, y, stride, hidden, share, eps,
    BLOCK: tl.constexpr, PART: tl.constexpr, POLICY: tl.constexpr,
) -> None:  # fmt: skip
    token = tl.program_id(0).to(tl.int64)
    x += token * stride
    columns = tl.arange(0, BLOCK)
    mine = tl.program_id(1) * PART + tl.arange(0, PART)
    row = tl.load(x + columns, columns < hidden, 0.0, eviction_policy=POLICY).to(tl.float32)
    gain = tl.load(weight + mine, mine < hidden, 0.0).to(tl.float32)
    part = row if PART == BLOCK else tl.load(x + mine, mine < hidden, 0.0).to(tl.float32)
    # Never stored. Without this use, ptxas would load the weight only once the row has come.
    tl.store(y + mine, part * gain, tl.full((PART,), hidden, tl.int32) < 0)
    scale = tl.rsqrt(tl.sum(row * row) * share + eps)
    tl.store(y + token * hidden + mine, part * gain * scale, mine < hidden)


def run(
    x: torch.Tensor, weight: torch.Tensor, per_thread: int = 16, parts: int = 1, evict: bool = False
) -> torch.Tensor:
    tokens, hidden = x.shape
    y = x.new_empty(x.shape)
    block = max(512, 1 << (hidden - 1).bit_length())
    warps = min(32, max(1, block // (32 * per_thread)))
    _rmsnorm[tokens, triton.cdiv(hidden, block // parts)](
        x, weight, y, x.stride(0), hidden, 1 / hidden, 1e-6,
        block, block // parts, "evict_first" if evict else "", num_warps=warps,
    )  # fmt: skip
    return y
