"""Memory limits cross-entropy: the logits must be read once, and PyTorch reads them twice.

One program streams a row, and rescales its running sum whenever the maximum rises.
"""

import torch
import triton
import triton.language as tl

CONFIGS = [
    {"block": block, "warps": warps}
    for block, warps in ((4096, 4), (2048, 4), (4096, 8), (8192, 8), (8192, 16), (16384, 16))
]

PADDING = tl.constexpr(-100)


@triton.jit
def _cross_entropy(logits, target, loss, vocab, BLOCK: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64)
    logits += row * vocab
    label = tl.load(target + row)
    chosen = tl.load(logits + label, (label >= 0) & (label < vocab), float("nan")).to(tl.float32)
    top = tl.full((), -3.4e38, tl.float32)  # finite, or a masked block would give NaN
    total = tl.full((), 0.0, tl.float32)
    for start in range(0, vocab, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(logits + columns, columns < vocab, -float("inf"), eviction_policy="evict_first")
        x = x.to(tl.float32)
        raised = tl.maximum(top, tl.max(x))
        total = total * tl.exp(top - raised) + tl.sum(tl.exp(x - raised))
        top = raised
    tl.store(loss + row, tl.where(label == PADDING, 0.0, (top - chosen) + tl.log(total)))


def run(
    logits: torch.Tensor, target: torch.Tensor, block: int = 4096, warps: int = 4
) -> torch.Tensor:
    rows, vocab = logits.shape
    loss = logits.new_empty(rows, dtype=torch.float32)
    _cross_entropy[(rows,)](logits, target, loss, vocab, block, num_warps=warps)
    return loss
