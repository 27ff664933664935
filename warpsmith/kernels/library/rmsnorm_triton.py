"""Memory limits RMSNorm, so a program holds its row in registers and reads it once.

With few tokens, latency is the limit instead. The weight is then fetched beside the row and not
after the sum, and several programs may share the writing of one row. Rows as short as a head
would leave most threads idle, so a program takes several of those.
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

SHORTEST = 512  # values in a row that has a program of its own
SHARED = 2048  # values of shorter rows in one program


@triton.jit(do_not_specialize=["tokens"])
def _short_rows(
    x, weight, y, stride, tokens, hidden, share, eps,
    ROWS: tl.constexpr, WIDTH: tl.constexpr, POLICY: tl.constexpr,
) -> None:  # fmt: skip
    token = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, WIDTH)[None, :]
    real = (token < tokens) & (columns < hidden)
    rows = tl.load(x + token * stride + columns, real, 0.0, eviction_policy=POLICY).to(tl.float32)
    gain = tl.load(weight + columns.broadcast_to(ROWS, WIDTH), real, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(rows * rows, 1, keep_dims=True) * share + eps)
    tl.store(y + token * hidden + columns, rows * gain * scale, real)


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
    block, policy = triton.next_power_of_2(hidden), "evict_first" if evict else ""
    if block < SHORTEST:
        rows = SHARED // block
        _short_rows[(triton.cdiv(tokens, rows),)](
            x, weight, y, x.stride(0), tokens, hidden, 1 / hidden, 1e-6,
            rows, block, policy, num_warps=SHARED // (32 * per_thread),
        )  # fmt: skip
        return y
    warps = min(32, max(1, block // (32 * per_thread)))
    _rmsnorm[tokens, triton.cdiv(hidden, block // parts)](
        x, weight, y, x.stride(0), hidden, 1 / hidden, 1e-6,
        block, block // parts, policy, num_warps=warps,
    )  # fmt: skip
    return y
