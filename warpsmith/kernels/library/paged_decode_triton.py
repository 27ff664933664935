"""Memory limits decoding: each key and value is read once, for all the query heads that share it.

The GPU lays a team of sequences end to end and cuts them into equal shares, one for each worker,
and a second kernel merges the parts. A team of one sequence is batch invariant.
"""

import math

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

# `depth` tiles of `block` keys and values are in shared memory, for each of `per_sm` programs.
# With `alone`, a sequence is cut without regard to the others, into parts of at least that length.
CONFIGS = [
    {"block": block, "warps": warps, "depth": depth, "per_sm": per_sm, "alone": alone}
    for block, warps, depth, per_sm, alone in (
        (64, 4, 2, 3, 512),
        (64, 4, 2, 3, 0),
        (64, 4, 2, 2, 0),
        (64, 4, 3, 2, 0),
        (64, 4, 3, 2, 1024),
        (64, 4, 2, 6, 0),
        (64, 4, 2, 6, 256),
        (128, 4, 3, 1, 0),
        (128, 8, 2, 1, 0),
        (32, 4, 3, 3, 0),
        (32, 2, 3, 4, 512),
        (32, 2, 2, 4, 0),
        (32, 1, 2, 5, 0),
        (16, 1, 3, 8, 0),
    )
]

TEAMS = (1, 32, 256)  # few sizes, since each is compiled
LEAST_SHARE = 64  # tokens; a shorter part costs more to merge than to read
REGISTERS = 65536  # of an SM
RESIDENT = 3  # programs that must fit in those; with more, each would spill
SMS_WITHOUT_GPU = 4  # the interpreter runs one program at a time

# A finite first maximum, or an empty part would give NaN.
LOWEST = tl.constexpr(torch.finfo(torch.float32).min)


@triton.jit
def _plan(
    lengths, members, batch, capacity, workers, least, BLOCK: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Each member's length, the tiles where it begins and ends, and the tiles in a share."""
    sizes = tl.minimum(tl.load(lengths + members, members < batch, 0), capacity).to(tl.int32)
    tiles = tl.cdiv(sizes, BLOCK)
    ends = tl.cumsum(tiles)
    return sizes, ends - tiles, ends, tl.maximum(tl.cdiv(tl.sum(tiles), workers), least)


@triton.jit
def _look_up(
    row, tile, stop, PAGE: tl.constexpr, RUN: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tensor:
    """The page of each token in a tile, which is made of runs that each lie in one page."""
    runs = tile * (BLOCK // RUN) + tl.arange(0, BLOCK) // RUN
    return tl.load(row + runs.to(tl.uint32) // (PAGE // RUN), runs * RUN < stop, 0)


@triton.jit
def _pick(values, chosen) -> tl.tensor:
    return tl.sum(tl.where(chosen, values, 0))


@triton.jit(do_not_specialize=["table_stride", "batch", "capacity", "workers", "least"])
def _attend(
    q, k_pages, v_pages, table, lengths, sums, norms,
    q_stride, head_stride, table_stride, batch, capacity, workers, least,
    SCALE: tl.constexpr, KV_HEADS: tl.constexpr, GROUP: tl.constexpr, HEAD: tl.constexpr,
    PAGE: tl.constexpr, RUN: tl.constexpr, ROWS: tl.constexpr, WIDTH: tl.constexpr,
    BLOCK: tl.constexpr, TEAM: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    if OVERLAP:
        gdc_launch_dependents()
    # Neighbouring programs take the heads of the same tokens, which are neighbours in memory.
    kv_head, seat = tl.program_id(0) % KV_HEADS, tl.program_id(0) // KV_HEADS
    leader = seat // workers * TEAM
    members = leader + tl.arange(0, TEAM)
    sizes, begins, ends, share = _plan(lengths, members, batch, capacity, workers, least, BLOCK)
    low = seat % workers * share
    first = leader + tl.sum((ends <= low).to(tl.int32))
    last = tl.minimum(leader + tl.sum((begins < low + share).to(tl.int32)), batch)

    rows, tokens, columns = tl.arange(0, ROWS), tl.arange(0, BLOCK), tl.arange(0, WIDTH)[None, :]
    heads = kv_head * GROUP + rows
    real = (rows[:, None] < GROUP) & (columns < HEAD)
    for sequence in range(first, last):
        offset = low - _pick(begins, members == sequence)
        stop = tl.minimum((offset + share) * BLOCK, _pick(sizes, members == sequence))
        index = tl.cast(sequence, tl.int64)
        row, opening = table + index * table_stride, tl.maximum(offset, 0)
        pages = _look_up(row, opening, stop, PAGE, RUN, BLOCK)
        queries = tl.load(q + index * q_stride + heads[:, None] * head_stride + columns, real, 0.0)
        top = tl.full((ROWS,), LOWEST, tl.float32)
        total = tl.zeros((ROWS, BLOCK), tl.float32)  # summed across warps once, after the loop
        result = tl.zeros((ROWS, WIDTH), tl.float32)
        for tile in range(opening, tl.cdiv(stop, BLOCK)):
            seen = tokens < stop - tile * BLOCK
            runs = (tile * (BLOCK // RUN) + tokens // RUN).to(tl.uint32) % (PAGE // RUN)
            slots = runs.to(tl.int32) * RUN + tokens % RUN
            places = pages.to(tl.int32).to(tl.int64)[:, None] * (PAGE * KV_HEADS * HEAD)
            places += (slots * KV_HEADS + kv_head)[:, None] * HEAD + columns
            # Triton keeps this a step ahead of the keys only if the load itself is carried over.
            pages = _look_up(row, tile + 1, stop, PAGE, RUN, BLOCK)
            keys = tl.load(k_pages + places, seen[:, None] & (columns < HEAD), 0.0)
            values = tl.load(v_pages + places, seen[:, None] & (columns < HEAD), 0.0)
            scores = tl.where(seen[None, :], tl.dot(queries, keys.T), -float("inf"))
            raised = tl.maximum(top, tl.max(scores, 1))
            # Scaled after the subtraction, or a huge maximum would not cancel.
            weights = tl.exp2((scores - raised[:, None]) * SCALE)
            fade = tl.exp2((top - raised) * SCALE)[:, None]
            total = total * fade + weights
            result = tl.dot(weights.to(values.dtype), values, result * fade)
            top = raised
        # From one part to the next, the seat or the sequence grows, so their sum names a part.
        part = (seat + index) * (KV_HEADS * GROUP) + heads
        tl.store(sums + part[:, None] * HEAD + columns, result, real)
        tl.store(norms + 2 * part, top, rows < GROUP)
        tl.store(norms + 2 * part + 1, tl.sum(total, 1), rows < GROUP)


@triton.jit(do_not_specialize=["batch", "capacity", "workers", "least"])
def _merge(
    sums, norms, lengths, out, batch, capacity, workers, least,
    SCALE: tl.constexpr, HEADS: tl.constexpr, HEAD: tl.constexpr, WIDTH: tl.constexpr,
    BLOCK: tl.constexpr, TEAM: tl.constexpr, PARTS: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    sequence, head = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS
    members = sequence // TEAM * TEAM + tl.arange(0, TEAM)
    _, begins, ends, share = _plan(lengths, members, batch, capacity, workers, least, BLOCK)
    first = _pick(begins, members == sequence) // share
    last = tl.cdiv(_pick(ends, members == sequence), share)
    origin = (sequence // TEAM * workers + sequence).to(tl.int64)
    columns = tl.arange(0, WIDTH)
    top = tl.full((), LOWEST, tl.float32)
    total = tl.zeros((), tl.float32)
    result = tl.zeros((WIDTH,), tl.float32)
    if OVERLAP:
        gdc_wait()
    for start in range(first, last, PARTS):
        worker = start + tl.arange(0, PARTS)
        part, real = (origin + worker) * HEADS + head, worker < last
        tops = tl.load(norms + 2 * part, real, LOWEST)
        totals = tl.load(norms + 2 * part + 1, real, 0.0)
        results = tl.load(
            sums + part[:, None] * HEAD + columns, real[:, None] & (columns < HEAD), 0.0
        )
        raised = tl.maximum(top, tl.max(tops))
        weights, fade = tl.exp2((tops - raised) * SCALE), tl.exp2((top - raised) * SCALE)
        total = total * fade + tl.sum(totals * weights)
        result = result * fade + tl.sum(results * weights[:, None], 0)
        top = raised
    result /= tl.maximum(total, 1.0)  # only an empty sequence has less, and gives zeros
    tl.store(out + tl.program_id(0).to(tl.int64) * HEAD + columns, result, columns < HEAD)


def run(
    q: torch.Tensor,
    k_pages: torch.Tensor,
    v_pages: torch.Tensor,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    block: int = 64,
    warps: int = 4,
    depth: int = 2,
    per_sm: int = 3,
    alone: int = 512,
) -> torch.Tensor:
    batch, heads, head = q.shape
    _, page, kv_heads, _ = k_pages.shape
    group, capacity = heads // kv_heads, page_table.shape[1] * page
    gpu = torch.cuda.get_device_properties(q.device) if q.is_cuda else None
    sms = gpu.multi_processor_count if gpu else SMS_WITHOUT_GPU
    overlap = gpu is not None and gpu.major >= 9  # the merge is launched while the parts are made

    team = 1 if alone else next((size for size in TEAMS if size >= batch), TEAMS[-1])
    teams = triton.cdiv(batch, team)
    least = triton.cdiv(alone or LEAST_SHARE, block)
    workers = max(1, sms * per_sm // kv_heads)  # for each team, since the last may be nearly empty
    workers = min(workers, triton.cdiv(min(team, batch) * triton.cdiv(capacity, block), least))
    # The merge takes a sequence's parts in one step if it can, but its width decides the bits.
    usual = triton.next_power_of_2(triton.cdiv(workers, min(team, batch)))
    parts = 16 if alone else min(64, max(4, usual))

    out = q.new_empty(q.shape)
    sums = q.new_empty(teams * workers + batch, heads, head, dtype=torch.float32)
    norms = q.new_empty(teams * workers + batch, heads, 2, dtype=torch.float32)
    lengths = lengths.contiguous()
    plan = batch, capacity, workers, least
    scale = math.log2(math.e) / math.sqrt(head)
    rows, width = (max(16, triton.next_power_of_2(size)) for size in (group, head))
    registers = min(255, REGISTERS // (32 * warps * min(per_sm, RESIDENT)) // 8 * 8)
    _attend[(teams * workers * kv_heads,)](
        q, k_pages, v_pages, page_table, lengths, sums, norms,
        *q.stride()[:2], page_table.stride(0), *plan,
        scale, kv_heads, group, head, page, math.gcd(page, block), rows, width, block, team,
        overlap, num_warps=warps, num_stages=depth + 1, maxnreg=registers,
    )  # fmt: skip
    _merge[(batch * heads,)](
        sums, norms, lengths, out, *plan, scale, heads, head, width, block, team, parts, overlap,
        num_warps=max(1, parts // 8), launch_pdl=overlap,
    )  # fmt: skip
    return out
