"""Memory limits RoPE, and with few tokens the launch does, so one kernel turns both q and k.

A token's heads of q and then of k count as rows of one matrix. No program is left half empty,
whatever their numbers, and those that need the same angles run together.
"""

import torch
import triton
import triton.language as tl

# A program turns `pairs` pairs of elements. With `evict`, they leave L2 before the output does.
CONFIGS = [
    {"pairs": pairs, "warps": warps, "evict": evict}
    for pairs, warps, evict in (
        (1024, 4, False),
        (1024, 4, True),
        (2048, 8, False),
        (2048, 8, True),
        (2048, 4, True),
        (512, 4, False),
        (512, 2, False),
        (256, 4, False),
        (256, 2, False),
        (256, 1, False),
    )
]


@triton.jit
def _halves(x, real, HALF: tl.constexpr, POLICY: tl.constexpr) -> tuple[tl.tensor, ...]:
    low = tl.load(x, real, eviction_policy=POLICY)
    high = tl.load(x + HALF, real, eviction_policy=POLICY)
    return low.to(tl.float32), high.to(tl.float32)


@triton.jit(do_not_specialize=["tokens"])
def _rope(
    q, k, cos, sin, q_out, k_out, q_strides, k_strides, cos_stride, sin_stride, tokens,
    Q_HEADS: tl.constexpr, K_HEADS: tl.constexpr, HALF: tl.constexpr,
    ROWS: tl.constexpr, WIDTH: tl.constexpr, POLICY: tl.constexpr,
) -> None:  # fmt: skip
    rows = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)).to(tl.uint32)[:, None]
    columns = tl.arange(0, WIDTH)[None, :]
    token = (rows // (Q_HEADS + K_HEADS)).to(tl.int64)
    head = (rows % (Q_HEADS + K_HEADS)).to(tl.int64)
    source = tl.where(
        head < Q_HEADS,
        q + token * q_strides[0] + head * q_strides[1] + columns,
        k + token * k_strides[0] + (head - Q_HEADS) * k_strides[1] + columns,
    )
    target = tl.where(
        head < Q_HEADS,
        q_out + (token * Q_HEADS + head) * (2 * HALF) + columns,
        k_out + (token * K_HEADS + head - Q_HEADS) * (2 * HALF) + columns,
    )
    real = (token < tokens) & (columns < HALF)
    low, high = _halves(source, real, HALF, POLICY)
    cos_low, cos_high = _halves(cos + token * cos_stride + columns, real, HALF, "")
    sin_low, sin_high = _halves(sin + token * sin_stride + columns, real, HALF, "")
    tl.store(target, low * cos_low - high * sin_low, real)
    tl.store(target + HALF, high * cos_high + low * sin_high, real)


def run(
    q: torch.Tensor,
    k: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    pairs: int = 1024,
    warps: int = 4,
    evict: bool = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    (tokens, q_heads, head), k_heads = q.shape, k.shape[1]
    q_out, k_out = q.new_empty(q.shape), k.new_empty(k.shape)
    width = triton.next_power_of_2(head // 2)
    rows = max(1, pairs // width)
    _rope[(triton.cdiv(tokens * (q_heads + k_heads), rows),)](
        q, k, cos, sin, q_out, k_out, q.stride()[:2], k.stride()[:2], cos.stride(0), sin.stride(0),
        tokens, q_heads, k_heads, head // 2, rows, width, "evict_first" if evict else "",
        num_warps=warps,
    )  # fmt: skip
    return q_out, k_out
