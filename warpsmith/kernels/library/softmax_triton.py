"""Memory limits softmax, and a long row fits in no single program, so it is read twice.

With many rows, one program reads a row forwards and then backwards, while its end is still in L2.
With few, each row is split over many programs so that the whole GPU has work.
"""

import torch
import triton
import triton.language as tl

CONFIGS = [
    {"block": block, "warps": warps, "split": split}
    for block, warps, split in (
        (32768, 32, False),
        (16384, 32, False),
        (8192, 16, False),
        (2048, 4, False),
        (2048, 4, True),
        (4096, 8, True),
        (8192, 8, True),
    )
]

# A finite first maximum, or a masked block would give NaN.
LOWEST = tl.constexpr(torch.finfo(torch.float32).min)
PACK = tl.constexpr(8)  # logits in the widest load, which must be aligned
ALIGNED = 16  # Triton knows that rows are aligned only if this divides their length


@triton.jit
def _read(row, offsets, columns, POLICY: tl.constexpr) -> tl.tensor:
    x = tl.load(row + offsets, offsets < columns, -float("inf"), eviction_policy=POLICY)
    return x.to(tl.float32)


@triton.jit
def _trim(start, count) -> tuple[tl.tensor, ...]:
    """The start and count of a span's aligned middle, and the places and mask of its two ends."""
    end, side = start + count, tl.arange(0, 2 * PACK)
    first, last = (start + PACK - 1) // PACK * PACK, end // PACK * PACK
    ends = tl.where(side < PACK, start + side, last + side - PACK)
    real = tl.where(side < PACK, ends < first, ends >= first) & (ends < end)
    return first, (last - first).to(tl.int32), ends, real


@triton.jit
def _include(top, total, values) -> tuple[tl.tensor, ...]:
    raised = tl.maximum(top, tl.max(values))
    return raised, total * tl.exp(top - raised) + tl.sum(tl.exp(values - raised))


@triton.jit
def _whole_rows(x, y, columns, BLOCK: tl.constexpr, RAGGED: tl.constexpr) -> None:
    start = tl.program_id(0).to(tl.int64) * columns
    if RAGGED:
        start, columns, ends, real = _trim(start, columns)
        rest = tl.load(x + ends, real, -float("inf")).to(tl.float32)
    blocks = tl.cdiv(columns, BLOCK)
    top = tl.full((), LOWEST, tl.float32)
    total = tl.full((), 0.0, tl.float32)
    for block in range(blocks):
        values = _read(x + start, block * BLOCK + tl.arange(0, BLOCK), columns, "evict_last")
        top, total = _include(top, total, values)
    if RAGGED:
        top, total = _include(top, total, rest)
        tl.store(y + ends, tl.exp(rest - top) / total, real)
    scale = 1 / total
    for block in range(blocks):
        offsets = (blocks - 1 - block) * BLOCK + tl.arange(0, BLOCK)
        result = tl.exp(_read(x + start, offsets, columns, "evict_first") - top) * scale
        tl.store(y + start + offsets, result, offsets < columns, eviction_policy="evict_first")


@triton.jit
def _summarize_parts(x, summaries, columns, parts, BLOCK: tl.constexpr) -> None:
    program = tl.program_id(0).to(tl.int64)
    offsets = tl.program_id(0) % parts * BLOCK + tl.arange(0, BLOCK)
    values = _read(x + program // parts * columns, offsets, columns, "")
    top = tl.maximum(tl.max(values), LOWEST)
    tl.store(summaries + 2 * program, top)
    tl.store(summaries + 2 * program + 1, tl.sum(tl.exp(values - top)))


@triton.jit
def _scale_parts(x, summaries, y, columns, parts, BLOCK: tl.constexpr, PARTS: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64) // parts
    offsets = tl.program_id(0) % parts * BLOCK + tl.arange(0, BLOCK)
    values = _read(x + row * columns, offsets, columns, "")
    part = tl.arange(0, PARTS)
    tops = tl.load(summaries + 2 * (row * parts + part), part < parts, LOWEST)
    totals = tl.load(summaries + 2 * (row * parts + part) + 1, part < parts, 0.0)
    top = tl.max(tops)
    scale = 1 / tl.sum(totals * tl.exp(tops - top))
    tl.store(y + row * columns + offsets, tl.exp(values - top) * scale, offsets < columns)


def run(x: torch.Tensor, block: int = 32768, warps: int = 32, split: bool = False) -> torch.Tensor:
    rows, columns = x.shape
    y = torch.empty_like(x)
    parts = -(-columns // block)
    if split and parts > 1:
        summaries = x.new_empty(rows, parts, 2, dtype=torch.float32)
        padded = max(128, 1 << (parts - 1).bit_length())
        _summarize_parts[(rows * parts,)](x, summaries, columns, parts, block, num_warps=warps)
        _scale_parts[(rows * parts,)](
            x, summaries, y, columns, parts, block, padded, num_warps=warps
        )
    else:
        _whole_rows[(rows,)](x, y, columns, block, columns % ALIGNED > 0, num_warps=warps)
    return y
