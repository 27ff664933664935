"""The tensor cores limit prefill, so the scores never leave the registers (FlashAttention).

A program takes a tile of queries and walks over the keys that they can see. The longest walks start
first, among as many heads as have room for their keys and values in L2.
"""

import math

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

# `rows` queries meet `block` keys in a step. With `lag`, the tensor cores apply one step's weights
# while the next step's are computed. Few `registers` let an SM hold a second program.
KEYS = "rows", "block", "warps", "stages", "registers", "tma", "lag"
CONFIGS = [
    dict(zip(KEYS, values, strict=True))
    for values in (
        (64, 64, 4, 2, 255, False, False),
        (64, 64, 4, 3, 255, False, False),
        (64, 64, 4, 3, 255, False, True),
        (64, 64, 4, 3, 255, True, False),
        (64, 64, 4, 3, 255, True, True),
        (64, 32, 4, 3, 168, True, True),
        (128, 32, 8, 4, 128, True, False),
        (128, 64, 8, 4, 255, True, False),
        (128, 64, 8, 3, 255, False, False),
        (128, 64, 8, 4, 255, True, True),
        (128, 128, 8, 3, 255, True, False),
        (128, 128, 8, 3, 255, True, True),
    )
]

CACHED_BYTES = 16 << 20  # of keys and values; an H100 keeps a line in both halves of its L2

# Scaling a score and taking off the maximum is one multiply-add, which leaves the rounding error of
# the scaled maximum in the exponent. Past this size that could overflow, and the scores are too
# coarse for the scale to matter, so a power of two stands in for it.
HUGE = tl.constexpr(2.0**26)


@triton.jit
def _tile(
    x, strides, sequence, head, start, length,
    ROWS: tl.constexpr, HEAD: tl.constexpr, WIDTH: tl.constexpr, TMA: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Zeros stand for what lies past the length or the head's size."""
    if TMA:
        return x.load([sequence, head, start, 0]).reshape(ROWS, WIDTH)
    else:
        rows, columns = tl.arange(0, ROWS)[:, None], tl.arange(0, WIDTH)[None, :]
        x += sequence.to(tl.int64) * strides[0] + head.to(tl.int64) * strides[1]
        x += tl.cast(start, tl.int64) * strides[2]
        real = (rows < length - start) & (columns < HEAD)
        return tl.load(x + (rows * strides[2] + columns), real, 0.0)


@triton.jit(do_not_specialize=["pairs", "length"])
def _attend(
    q, k, v, out, q_strides, k_strides, v_strides, pairs, length,
    SCALE: tl.constexpr, HEADS: tl.constexpr, GROUP: tl.constexpr, HEAD: tl.constexpr,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr, TMA: tl.constexpr,
    LAG: tl.constexpr,
) -> None:  # fmt: skip
    pair = tl.program_id(2) * tl.num_programs(0) + tl.program_id(0)
    if pair >= pairs:
        return
    sequence, head, kv_head = pair // HEADS, pair % HEADS, pair % HEADS // GROUP
    first = (tl.num_programs(1) - 1 - tl.program_id(1)) * ROWS
    rows, stop = first + tl.arange(0, ROWS)[:, None], tl.minimum(first + ROWS, length)
    queries = _tile(q, q_strides, sequence, head, first, length, ROWS, HEAD, WIDTH, TMA)
    top = tl.full((ROWS,), -float("inf"), tl.float32)
    scaled_top = tl.full((ROWS,), -float("inf"), tl.float32)
    total, fade = tl.zeros((ROWS,), tl.float32), tl.zeros((ROWS,), tl.float32)
    weights, result = tl.zeros((ROWS, BLOCK), tl.float32), tl.zeros((ROWS, WIDTH), tl.float32)
    # A loop of its own for the diagonal would have to fill the pipeline again.
    for start in range(0, stop, BLOCK):
        behind = tl.maximum(start - LAG * BLOCK, 0)
        keys = _tile(k, k_strides, sequence, kv_head, start, length, BLOCK, HEAD, WIDTH, TMA)
        scores = tl.dot(queries, keys.T)
        values = _tile(v, v_strides, sequence, kv_head, behind, length, BLOCK, HEAD, WIDTH, TMA)
        if LAG:
            result = tl.dot(weights.to(values.dtype), values, result * fade[:, None])
        if start + BLOCK > first:
            scores = tl.where(tl.arange(0, BLOCK)[None, :] <= rows - start, scores, -float("inf"))
        top = tl.maximum(top, tl.max(scores, 1))
        scale = tl.where(tl.abs(top) < HUGE, SCALE, 2.0)
        raised = tl.maximum(scaled_top, top * scale)  # or `fade` would fuse the unrounded product
        weights = tl.exp2(tl.fma(scores, scale[:, None], -raised[:, None]))
        fade, scaled_top = tl.exp2(scaled_top - raised), raised
        total = total * fade + tl.sum(weights, 1)
        if not LAG:
            result = tl.dot(weights.to(values.dtype), values, result * fade[:, None])
    if LAG:
        behind = (stop - 1) // BLOCK * BLOCK
        values = _tile(v, v_strides, sequence, kv_head, behind, length, BLOCK, HEAD, WIDTH, TMA)
        result = tl.dot(weights.to(values.dtype), values, result * fade[:, None])
    columns = tl.arange(0, WIDTH)[None, :]
    out += (pair.to(tl.int64) * length + rows) * HEAD + columns
    tl.store(out, result * (1 / total)[:, None], (rows < length) & (columns < HEAD))


def _suits_tma(x: torch.Tensor) -> bool:
    steps = (x.storage_offset(), *x.stride()[:-1])
    return all(step * x.itemsize % 16 == 0 for step in steps) and all(x.stride())


def run(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    rows: int = 64,
    block: int = 64,
    warps: int = 4,
    stages: int = 2,
    registers: int = 255,
    tma: bool = False,
    lag: bool = False,
) -> torch.Tensor:
    batch, heads, length, head = q.shape
    group, width = heads // k.shape[1], max(16, triton.next_power_of_2(head))
    out = q.new_empty(q.shape)
    has_tma = not q.is_cuda or torch.cuda.get_device_properties(q.device).major >= 9
    tma = tma and has_tma and all(map(_suits_tma, (q, k, v)))
    sources = [
        TensorDescriptor.from_tensor(x, [1, 1, size, width]) if tma else x
        for x, size in ((q, rows), (k, block), (v, block))
    ]
    streams = batch * k.shape[1]
    rounds = min(streams, triton.cdiv(2 * k.numel() * k.itemsize, CACHED_BYTES))
    grid = triton.cdiv(streams, rounds) * group, triton.cdiv(length, rows), rounds
    _attend[grid](
        *sources, out, q.stride()[:3], k.stride()[:3], v.stride()[:3], batch * heads, length,
        math.log2(math.e) / math.sqrt(head), heads, group, head, width, rows, block, tma, lag,
        num_warps=warps, num_stages=stages, maxnreg=registers,
    )  # fmt: skip
    return out
