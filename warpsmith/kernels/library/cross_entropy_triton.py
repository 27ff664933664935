"""Memory limits cross-entropy: the logits must be read once, and PyTorch reads them twice.

One program streams a row. Each group of eight logits keeps its own running maximum and sum, so
the threads need not meet until the row ends.
"""

import torch
import triton
import triton.language as tl

CONFIGS = [
    {"block": block, "warps": warps}
    for block, warps in ((8192, 8), (8192, 16), (4096, 8), (4096, 4), (2048, 4))
]

# A finite first maximum, or a masked group would give NaN.
LOWEST = tl.constexpr(torch.finfo(torch.float32).min)
LOG2_E = tl.constexpr(1.44269504)
PADDING = tl.constexpr(-100)


@triton.jit
def _cross_entropy(logits, target, loss, vocab, BLOCK: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64)
    logits += row * vocab
    label = tl.load(target + row)
    chosen = tl.load(logits + label, (label >= 0) & (label < vocab), float("nan")).to(tl.float32)
    groups = tl.arange(0, BLOCK // 8)[:, None] * 8 + tl.arange(0, 8)
    tops = tl.full((BLOCK // 8,), LOWEST, tl.float32)
    totals = tl.zeros((BLOCK // 8,), tl.float32)
    for start in range(0, vocab, BLOCK):
        x = tl.load(logits + start + groups, start + groups < vocab, -float("inf")).to(tl.float32)
        raised = tl.maximum(tops, tl.max(x, 1))
        powers = tl.exp2((x - raised[:, None]) * LOG2_E)
        totals = totals * tl.exp2((tops - raised) * LOG2_E) + tl.sum(powers, 1)
        tops = raised
    top = tl.max(tops)
    total = tl.sum(totals * tl.exp(tops - top))
    tl.store(loss + row, tl.where(label == PADDING, 0.0, (top - chosen) + tl.log(total)))


def run(
    logits: torch.Tensor, target: torch.Tensor, block: int = 8192, warps: int = 8
) -> torch.Tensor:
    rows, vocab = logits.shape
    loss = logits.new_empty(rows, dtype=torch.float32)
    _cross_entropy[(rows,)](logits, target, loss, vocab, block, num_warps=warps)
    return loss
