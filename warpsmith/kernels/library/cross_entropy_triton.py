"""Memory limits cross-entropy: the logits must be read once, and PyTorch reads them twice.

One program streams a row, or with few rows one block of it. Each group of eight logits keeps its
own running maximum and sum, so the threads need not meet until the end.
"""

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

CONFIGS = [
    {"block": block, "warps": warps, "split": split}
    for block, warps, split in (
        (8192, 8, False),
        (8192, 16, False),
        (4096, 8, False),
        (4096, 4, False),
        (2048, 4, False),
        (2048, 4, True),
        (4096, 4, True),
        (8192, 8, True),
        (16384, 8, True),
    )
]

# A finite first maximum, or a masked group would give NaN.
LOWEST = tl.constexpr(torch.finfo(torch.float32).min)
LOG2_E = tl.constexpr(1.44269504)
PADDING = tl.constexpr(-100)
PACK = tl.constexpr(8)  # logits in the widest load, which must be aligned
ALIGNED = 16  # Triton knows that rows are aligned only if this divides their length


@triton.jit
def _read_label(logits, target, row, vocab) -> tuple[tl.tensor, ...]:
    label = tl.load(target + row)
    chosen = tl.load(logits + row * vocab + label, (label >= 0) & (label < vocab), float("nan"))
    return label, chosen.to(tl.float32)


@triton.jit
def _merge(tops, totals) -> tuple[tl.tensor, ...]:
    top = tl.max(tops)
    return top, tl.sum(totals * tl.exp(tops - top))


@triton.jit
def _stream(logits, count, BLOCK: tl.constexpr) -> tuple[tl.tensor, ...]:
    groups = tl.arange(0, BLOCK // 8)[:, None] * 8 + tl.arange(0, 8)
    tops = tl.full((BLOCK // 8,), LOWEST, tl.float32)
    totals = tl.zeros((BLOCK // 8,), tl.float32)
    for start in range(0, count, BLOCK):
        x = tl.load(logits + start + groups, start + groups < count, -float("inf")).to(tl.float32)
        raised = tl.maximum(tops, tl.max(x, 1))
        powers = tl.exp2((x - raised[:, None]) * LOG2_E)
        totals = totals * tl.exp2((tops - raised) * LOG2_E) + tl.sum(powers, 1)
        tops = raised
    return tops, totals


@triton.jit
def _loss(label, chosen, top, total) -> tl.tensor:
    return tl.where(label == PADDING, 0.0, (top - chosen) + tl.log(total))


@triton.jit
def _trim(start, count) -> tuple[tl.tensor, ...]:
    """The start and count of a span's aligned middle, and the places and mask of its two ends."""
    end, side = start + count, tl.arange(0, 2 * PACK)
    first, last = (start + PACK - 1) // PACK * PACK, end // PACK * PACK
    ends = tl.where(side < PACK, start + side, last + side - PACK)
    real = tl.where(side < PACK, ends < first, ends >= first) & (ends < end)
    return first, (last - first).to(tl.int32), ends, real


@triton.jit
def _whole_rows(logits, target, loss, vocab, BLOCK: tl.constexpr, RAGGED: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64)
    label, chosen = _read_label(logits, target, row, vocab)
    start = row * vocab
    if RAGGED:  # or each logit would be a load of its own, and a group would span eight threads
        start, vocab, ends, real = _trim(start, vocab)
        rest = tl.load(logits + ends, real, -float("inf")).to(tl.float32)
    tops, totals = _stream(logits + start, vocab, BLOCK)
    top, total = _merge(tops, totals)
    if RAGGED:
        raised = tl.maximum(top, tl.max(rest))
        top, total = raised, total * tl.exp(top - raised) + tl.sum(tl.exp(rest - raised))
    tl.store(loss + row, _loss(label, chosen, top, total))


@triton.jit
def _summarize_parts(
    logits, summaries, vocab, parts, BLOCK: tl.constexpr, OVERLAP: tl.constexpr
) -> None:
    if OVERLAP:
        gdc_launch_dependents()
    program = tl.program_id(0)
    row, start = (program // parts).to(tl.int64), program % parts * BLOCK
    tops, totals = _stream(logits + row * vocab + start, tl.minimum(vocab - start, BLOCK), BLOCK)
    top, total = _merge(tops, totals)
    tl.store(summaries + 2 * program, top)
    tl.store(summaries + 2 * program + 1, total)


@triton.jit
def _merge_parts(
    logits, target, summaries, loss, vocab, parts, PARTS: tl.constexpr, OVERLAP: tl.constexpr
) -> None:
    row, part = tl.program_id(0).to(tl.int64), tl.arange(0, PARTS)
    label, chosen = _read_label(logits, target, row, vocab)
    if OVERLAP:
        gdc_wait()
    summaries += 2 * (row * parts + part)
    tops = tl.load(summaries, part < parts, LOWEST)
    top, total = _merge(tops, tl.load(summaries + 1, part < parts, 0.0))
    tl.store(loss + row, _loss(label, chosen, top, total))


def run(
    logits: torch.Tensor,
    target: torch.Tensor,
    block: int = 8192,
    warps: int = 8,
    split: bool = False,
) -> torch.Tensor:
    rows, vocab = logits.shape
    loss = logits.new_empty(rows, dtype=torch.float32)
    parts = -(-vocab // block)
    if split and parts > 1:
        summaries = loss.new_empty(rows, parts, 2)
        padded = max(32, 1 << (parts - 1).bit_length())
        # From Hopper on, the merge starts early and fetches its labels while the parts are read.
        overlap = logits.is_cuda and torch.cuda.get_device_properties(logits.device).major >= 9
        _summarize_parts[(rows * parts,)](
            logits, summaries, vocab, parts, block, overlap, num_warps=warps
        )
        _merge_parts[(rows,)](
            logits, target, summaries, loss, vocab, parts, padded, overlap,
            num_warps=1, launch_pdl=overlap,
        )  # fmt: skip
    else:
        _whole_rows[(rows,)](
            logits, target, loss, vocab, block, vocab % ALIGNED > 0, num_warps=warps
        )
    return loss
