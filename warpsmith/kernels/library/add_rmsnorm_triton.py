"""Memory limits this op, so a program holds the sum of its rows in registers and writes it twice.

With few tokens, latency is the limit instead. Every load then comes before the first store, and
several programs may share the writing of one row.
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
def _add(x, residual, columns, hidden, POLICY: tl.constexpr) -> tl.tensor:
    left = tl.load(x + columns, columns < hidden, 0.0, eviction_policy=POLICY)
    right = tl.load(residual + columns, columns < hidden, 0.0, eviction_policy=POLICY)
    return left.to(tl.float32) + right.to(tl.float32)


@triton.jit
def _add_rmsnorm(
    x, residual, weight, y, added, x_stride, residual_stride, hidden, share, eps,
    BLOCK: tl.constexpr, PART: tl.constexpr, POLICY: tl.constexpr,
) -> None:  # fmt: skip
    token = tl.program_id(0).to(tl.int64)
    x += token * x_stride
    residual += token * residual_stride
    mine = tl.program_id(1) * PART + tl.arange(0, PART)
    gain = tl.load(weight + mine, mine < hidden, 0.0).to(tl.float32)
    row = _add(x, residual, tl.arange(0, BLOCK), hidden, POLICY)
    part = row if PART == BLOCK else _add(x, residual, mine, hidden, POLICY)
    # Never stored. Without this use, ptxas would load the weight only once the row has come.
    tl.store(y + mine, part * gain, tl.full((PART,), hidden, tl.int32) < 0)
    tl.store(added + token * hidden + mine, part, mine < hidden)
    scale = tl.rsqrt(tl.sum(row * row) * share + eps)
    tl.store(y + token * hidden + mine, part * gain * scale, mine < hidden)


def run(
    x: torch.Tensor,
    residual: torch.Tensor,
    weight: torch.Tensor,
    per_thread: int = 16,
    parts: int = 1,
    evict: bool = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    tokens, hidden = x.shape
    y, added = x.new_empty(x.shape), x.new_empty(x.shape)
    block = max(512, triton.next_power_of_2(hidden))
    warps = min(32, max(1, block // (32 * per_thread)))
    _add_rmsnorm[tokens, triton.cdiv(hidden, block // parts)](
        x, residual, weight, y, added, x.stride(0), residual.stride(0), hidden, 1 / hidden, 1e-6,
        block, block // parts, "evict_first" if evict else "", num_warps=warps,
    )  # fmt: skip
    return y, added
