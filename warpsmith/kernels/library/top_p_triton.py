"""Passes over the logits limit top-p, and without a sort it needs four.

They find the softmax's total, fill a histogram of probability mass, gather the few logits of the
bin where that mass reaches p, and write the result, once a search among those few has the cutoff.
"""

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

# With `fused`, each program repeats the small steps between passes, which saves two launches.
CONFIGS = [
    {"block": block, "warps": warps, "bins": bins, "fused": fused, "overlap": overlap}
    for block, warps, bins, fused, overlap in (
        (4096, 8, 1024, False, False),
        (4096, 8, 1024, False, True),
        (4096, 4, 512, False, True),
        (8192, 8, 1024, False, True),
        (8192, 8, 2048, False, True),
        (2048, 4, 512, False, True),
        (1024, 4, 1024, False, True),
        (1024, 4, 1024, True, True),
        (1024, 8, 2048, True, True),
        (2048, 8, 1024, True, True),
    )
]

# A finite first maximum, or a masked block would give NaN.
LOWEST = tl.constexpr(torch.finfo(torch.float32).min)
LOG2_E = tl.constexpr(1.44269504)
WHOLE = tl.constexpr(2.0**48)  # a row's mass in fixed point, where atomic sums are repeatable
COLUMNS = tl.constexpr(256)  # at least a program's threads, so that each column stays in one
WAYS = tl.constexpr(16)  # cutoffs that one round of the search tries
TILE = tl.constexpr(128)  # about what one bin holds of a large vocabulary

# A row's floats: its highest logit, the lowest that can be the cutoff, bins to a unit of logits,
# the sum of exponentials, the cutoff, and the factor that normalizes the nucleus.
TOP, FLOOR, SCALE, TOTAL, CUTOFF, FACTOR, FLOATS = map(tl.constexpr, range(7))
# A row's integers: the chosen bin, the count of its logits, the mass above it and through it, the
# mass that is wanted, and the histogram, which begins on a cache line.
CHOSEN, COUNT, ABOVE, THROUGH, WANTED, HISTOGRAM = map(tl.constexpr, (0, 1, 2, 3, 4, 16))


@triton.jit
def _read_part(
    logits, vocab, BLOCK: tl.constexpr, BACKWARDS: tl.constexpr, WIDTH: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Passes take turns in direction, so that each begins with what the last left in L2."""
    program = tl.num_programs(0) - 1 - tl.program_id(0) if BACKWARDS else tl.program_id(0)
    parts = tl.cdiv(vocab, BLOCK)
    row, part = (program // parts).to(tl.int64), program % parts
    # Atomics take one value a thread, and wider loads would have to be shuffled to suit them.
    offsets = tl.max_contiguous(part * BLOCK + tl.arange(0, BLOCK), WIDTH)
    return row, part, tl.load(logits + row * vocab + offsets, offsets < vocab, -float("inf"))


@triton.jit
def _take_turn(OVERLAP: tl.constexpr) -> None:
    """Waits for the kernel before, and lets the one after start reading its logits."""
    if OVERLAP:
        gdc_wait()
        gdc_launch_dependents()


@triton.jit
def _mass(x, top, total) -> tl.tensor:
    return (tl.exp2((x - top) * LOG2_E) * (WHOLE / total)).to(tl.int64)


@triton.jit
def _bin(x, top, floor, scale) -> tl.tensor:
    """Bins divide logits, since exponentials would merge close ones."""
    return tl.where(x >= floor, (top - x) * scale, -1.0).to(tl.int32)


@triton.jit
def _key(x) -> tl.tensor:
    """An integer that sorts as the float does. Both zeros get the same."""
    bits = x.to(tl.int32, bitcast=True)
    return tl.where(bits < 0, -(bits & 0x7FFFFFFF), bits)


@triton.jit
def _summarize(
    logits, summaries, integers, vocab,
    BLOCK: tl.constexpr, BINS: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    if OVERLAP:
        gdc_launch_dependents()
    row, part, x = _read_part(logits, vocab, BLOCK, BACKWARDS=False, WIDTH=4)
    if part == 0:
        integers += row * (HISTOGRAM + BINS)
        tl.store(integers + COUNT, 0)
        tl.store(integers + HISTOGRAM + tl.arange(0, BINS), 0)
    top = tl.maximum(tl.max(x), LOWEST)
    summaries += 3 * tl.program_id(0)
    tl.store(summaries, top)
    tl.store(summaries + 1, tl.sum(tl.exp2((x - top) * LOG2_E)))
    tl.store(summaries + 2, tl.min(tl.where(x > LOWEST, x, float("inf"))))


@triton.jit
def _fill_bins(
    logits, ps, summaries, floats, integers, vocab,
    BLOCK: tl.constexpr, BINS: tl.constexpr, PARTS: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    row, part, x = _read_part(logits, vocab, BLOCK, BACKWARDS=True, WIDTH=1)
    p = tl.load(ps + row)
    _take_turn(OVERLAP)
    parts, others = tl.cdiv(vocab, BLOCK), tl.arange(0, PARTS)
    summaries += 3 * (row * parts + others)
    tops = tl.load(summaries, others < parts, LOWEST)
    totals = tl.load(summaries + 1, others < parts, 0.0)
    bottoms = tl.load(summaries + 2, others < parts, float("inf"))
    top = tl.max(tops)
    total = tl.sum(totals * tl.exp2((tops - top) * LOG2_E))
    # Tokens with a probability under (1 - p) / vocab cannot hold 1 - p between them.
    floor = tl.minimum(tl.maximum(top + tl.log((1 - p) * total / vocab), tl.min(bottoms)), top)
    # With p = 1 all stay, and without a distribution all are NaN, so neither needs a search.
    floor = tl.where((p < 1) & (total > 0), floor, float("nan"))
    scale = (BINS - 1) / tl.maximum(top - floor, 1e-30)
    if part == 0:
        floats += row * FLOATS
        tl.store(floats + TOP, top)
        tl.store(floats + FLOOR, floor)
        tl.store(floats + SCALE, scale)
        tl.store(floats + TOTAL, total)
    bins = _bin(x, top, floor, scale)
    histogram = integers + row * (HISTOGRAM + BINS) + HISTOGRAM
    tl.atomic_add(histogram + bins, _mass(x, top, total), bins >= 0, sem="relaxed")


@triton.jit
def _find_bin(p, integers, is_first, BINS: tl.constexpr) -> tl.tensor:
    through = tl.cumsum(tl.load(integers + HISTOGRAM + tl.arange(0, BINS)))
    wanted = tl.maximum((p * WHOLE).to(tl.int64), 1)
    wanted = tl.minimum(wanted, tl.max(through))  # rounding may ask for more than there is
    if is_first:
        tl.store(integers + ABOVE, tl.max(tl.where(through < wanted, through, 0)))
        tl.store(integers + THROUGH, tl.min(tl.where(through < wanted, 1 << 62, through)))
        tl.store(integers + WANTED, wanted)
    return tl.sum((through < wanted).to(tl.int32))


@triton.jit
def _choose(ps, integers, BINS: tl.constexpr, OVERLAP: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64)
    p = tl.load(ps + row)
    _take_turn(OVERLAP)
    integers += row * (HISTOGRAM + BINS)
    tl.store(integers + CHOSEN, _find_bin(p, integers, True, BINS))


@triton.jit
def _gather(
    logits, ps, floats, integers, gathered, vocab,
    BLOCK: tl.constexpr, BINS: tl.constexpr, FUSED: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    row, part, x = _read_part(logits, vocab, BLOCK, BACKWARDS=False, WIDTH=1)
    p = tl.load(ps + row)
    _take_turn(OVERLAP)
    floats += row * FLOATS
    integers += row * (HISTOGRAM + BINS)
    bins = _bin(x, tl.load(floats + TOP), tl.load(floats + FLOOR), tl.load(floats + SCALE))
    chosen = _find_bin(p, integers, part == 0, BINS) if FUSED else tl.load(integers + CHOSEN)
    inside = bins == chosen.to(tl.int32)
    ones = tl.reshape(inside.to(tl.int32), (BLOCK // COLUMNS, COLUMNS))
    counts = tl.sum(ones, 0)
    # Their order varies from call to call, but the search only adds integers.
    firsts = tl.atomic_add(integers + COUNT + 0 * counts, counts, counts > 0, sem="relaxed")
    slots = firsts.to(tl.int32) + tl.cumsum(ones, 0) - 1
    tl.store(gathered + row * vocab + tl.reshape(slots, (BLOCK,)), x, inside)


@triton.jit
def _find_cutoff(floats, integers, gathered) -> tuple[tl.tensor, ...]:
    """Narrows the range of the gathered logits to the highest key with enough mass from it up."""
    top, total = tl.load(floats + TOP), tl.load(floats + TOTAL)
    count = tl.load(integers + COUNT).to(tl.int32)
    above, wanted = tl.load(integers + ABOVE), tl.load(integers + WANTED)
    kept = tl.load(integers + THROUGH)
    tile = tl.arange(0, TILE)
    lows = tl.full((TILE,), float("inf"), tl.float32)
    highs = -lows
    for start in range(0, count, TILE):
        x = tl.load(gathered + start + tile, start + tile < count, -float("inf"))
        lows = tl.where(start + tile < count, tl.minimum(lows, x), lows)
        highs = tl.maximum(highs, x)
    low, high = _key(tl.min(lows)).to(tl.int64), _key(tl.max(highs)).to(tl.int64)
    while low < high:
        step = (high - low) // WAYS + 1
        pivots = tl.minimum(low + step * tl.arange(0, WAYS), high).to(tl.int32)
        sums = tl.zeros((WAYS, TILE), tl.int64)
        for start in range(0, count, TILE):
            x = tl.load(gathered + start + tile, start + tile < count, -float("inf"))
            sums += tl.where(_key(x) >= pivots[:, None], _mass(x, top, total), 0)
        masses = above + tl.sum(sums, 1)
        kept = tl.min(tl.where(masses >= wanted, masses, kept))
        low = tl.max(tl.where(masses >= wanted, pivots, low))
        high = tl.minimum(high, low + step - 1)
    size = tl.abs(low).to(tl.int32).to(tl.float32, bitcast=True)
    cutoff = tl.where(count > 0, tl.where(low < 0, -size, size), -float("inf"))
    return cutoff, tl.where(count > 0, WHOLE / kept.to(tl.float32), 1.0) / total


@triton.jit
def _search(floats, integers, gathered, vocab, BINS: tl.constexpr, OVERLAP: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64)
    _take_turn(OVERLAP)
    floats += row * FLOATS
    integers += row * (HISTOGRAM + BINS)
    cutoff, factor = _find_cutoff(floats, integers, gathered + row * vocab)
    tl.store(floats + CUTOFF, cutoff)
    tl.store(floats + FACTOR, factor)


@triton.jit
def _write(
    logits, floats, integers, gathered, probs, vocab,
    BLOCK: tl.constexpr, BINS: tl.constexpr, FUSED: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    row, part, x = _read_part(logits, vocab, BLOCK, BACKWARDS=True, WIDTH=4)
    if OVERLAP:
        gdc_wait()
    floats += row * FLOATS
    if FUSED:
        integers += row * (HISTOGRAM + BINS)
        cutoff, factor = _find_cutoff(floats, integers, gathered + row * vocab)
    else:
        cutoff, factor = tl.load(floats + CUTOFF), tl.load(floats + FACTOR)
    powers = tl.where(x >= cutoff, tl.exp2((x - tl.load(floats + TOP)) * LOG2_E), 0.0)
    offsets = part * BLOCK + tl.arange(0, BLOCK)
    tl.store(probs + row * vocab + offsets, powers * factor, offsets < vocab)


def run(
    logits: torch.Tensor,
    p: torch.Tensor,
    block: int = 4096,
    warps: int = 8,
    bins: int = 1024,
    fused: bool = False,
    overlap: bool = False,
) -> torch.Tensor:
    logits, p = logits.float(), p.float()
    rows, vocab = logits.shape
    parts = -(-vocab // block)
    probs, gathered = logits.new_empty(rows, vocab), logits.new_empty(rows, vocab)
    summaries, floats = logits.new_empty(rows, parts, 3), logits.new_empty(rows, FLOATS.value)
    integers = logits.new_empty(rows, HISTOGRAM.value + bins, dtype=torch.int64)
    overlap &= logits.is_cuda and torch.cuda.get_device_properties(logits.device).major >= 9
    grid, padded = (rows * parts,), max(32, 1 << (parts - 1).bit_length())
    later = {"OVERLAP": overlap, "launch_pdl": overlap, "num_warps": warps}
    # A fused multiply-add in a sum leaves lanes with different totals, and so with different bins.
    later["enable_fp_fusion"] = False
    _summarize[grid](logits, summaries, integers, vocab, block, bins, overlap, num_warps=warps)
    _fill_bins[grid](logits, p, summaries, floats, integers, vocab, block, bins, padded, **later)
    if not fused:
        _choose[(rows,)](p, integers, bins, **later)
    _gather[grid](logits, p, floats, integers, gathered, vocab, block, bins, fused, **later)
    if not fused:
        _search[(rows,)](floats, integers, gathered, vocab, bins, **later)
    _write[grid](logits, floats, integers, gathered, probs, vocab, block, bins, fused, **later)
    return probs
