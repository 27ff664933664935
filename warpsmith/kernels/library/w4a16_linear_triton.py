"""Reading and unpacking the weights limit an int4 product, so they widen only in registers.

They are the tensor cores' first operand, which may stay there, and tokens lie along the narrow
side. With thousands of tokens it can pay to widen them once, for PyTorch's product.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

# A tile is (outputs, most tokens), or None for PyTorch's product. The depth is split until each
# multiprocessor has about `fill` programs.
CONFIGS = [
    dict(zip(("tile", "stages", "warps", "fill"), values, strict=True))
    for values in (
        ([64, 64], 4, 4, 4),
        ([64, 32], 6, 4, 2),
        ([64, 32], 4, 4, 8),
        ([32, 16], 4, 2, 8),
        ([128, 32], 4, 4, 4),
        ([128, 64], 4, 8, 2),
        ([64, 128], 3, 4, 2),
        ([128, 128], 4, 8, 1),
        (None, 0, 0, 0),
    )
]

DEPTH = tl.constexpr(128)  # weights that share a scale
GROUP = tl.constexpr(8)  # tiles of tokens that run side by side, and so share weights in L2
SHORTEST = 512  # a shorter part of the depth would not repay the adding up
BLOCK = tl.constexpr(1024)  # outputs for a program that adds up


@triton.jit
def _unpack(packed, DTYPE: tl.constexpr) -> tl.tensor:
    """Converting is slow, so a byte's nibbles join the bits of two floats that count in ones."""
    BASE: tl.constexpr = 128 if DTYPE == tl.bfloat16 else 1024
    BASES: tl.constexpr = 0x43004300 if DTYPE == tl.bfloat16 else 0x64006400
    pairs = packed.to(tl.int32) * 0x1001 & 0x000F000F | BASES
    bits = tl.interleave(pairs.to(tl.int16), (pairs >> 16).to(tl.int16))
    return bits.to(DTYPE, bitcast=True) - (BASE + 8)


@triton.jit(do_not_specialize=["tokens", "stride"])
def _product(
    x, packed, scales, y, tokens, stride,
    N: tl.constexpr, K: tl.constexpr, PART: tl.constexpr,
    OUTPUTS: tl.constexpr, TOKENS: tl.constexpr,
) -> None:  # fmt: skip
    stride = stride // 8 * 8  # shows that rows are aligned, with no compile for each stride
    SPAN: tl.constexpr = GROUP * triton.cdiv(N, OUTPUTS)
    first, place = tl.program_id(0) // SPAN * GROUP, tl.program_id(0) % SPAN
    group = tl.minimum(tl.cdiv(tokens, TOKENS) - first, GROUP)
    n = (place // group * OUTPUTS + tl.arange(0, OUTPUTS)).to(tl.int64)[:, None]
    token = ((first + place % group) * TOKENS + tl.arange(0, TOKENS)).to(tl.int64)[None, :]
    part = tl.program_id(1)
    end = tl.minimum((part + 1) * PART, K // DEPTH)
    rows = packed + n * (K // 2) + tl.arange(0, DEPTH // 2)[None, :]
    columns = x + token * stride + tl.arange(0, DEPTH)[:, None]
    scales += n * (K // DEPTH)
    scale = tl.load(scales + part * PART, n < N, 0.0)
    sums = tl.zeros((OUTPUTS, TOKENS), tl.float32)
    for step in range(part * PART, end):
        # Triton does not pipeline loads this narrow.
        following = tl.load(scales + tl.minimum(step + 1, end - 1), n < N, 0.0)
        weight = _unpack(tl.load(rows + step * (DEPTH // 2), n < N, 0), x.dtype.element_ty)
        sums += tl.dot(weight, tl.load(columns + step * DEPTH, token < tokens, 0.0)) * scale
        scale = following
    tl.store(y + (part * tokens + token) * N + n, sums, (n < N) & (token < tokens))


@triton.jit
def _add_parts(parts, y, size, PARTS: tl.constexpr) -> None:
    place = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for part in tl.static_range(PARTS):
        total += tl.load(parts + part * size + place, place < size)
    tl.store(y + place, total, place < size)


@triton.jit
def _widen(packed, scales, wide, count, BLOCK: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
    pairs = tl.load(packed + row * (DEPTH // 2) + tl.arange(0, DEPTH // 2)[None, :], row < count)
    weight = _unpack(pairs, wide.dtype.element_ty) * tl.load(scales + row, row < count)
    tl.store(wide + row * DEPTH + tl.arange(0, DEPTH)[None, :], weight, row < count)


def run(
    x: torch.Tensor,
    packed: torch.Tensor,
    scale: torch.Tensor,
    tile: Sequence[int] | None = (64, 64),
    stages: int = 4,
    warps: int = 4,
    fill: int = 4,
) -> torch.Tensor:
    if x.itemsize != 2:
        raise TypeError(f"x must be bf16 or fp16, not {x.dtype}")
    (tokens, k), (n, steps) = x.shape, scale.shape
    if tile is None:
        wide = x.new_empty(n, k)
        _widen[(triton.cdiv(n * steps, 32),)](packed, scale, wide, n * steps, 32)
        return F.linear(x, wide)
    if x.storage_offset() % 8 or x.stride(0) % 8:  # asynchronous copies move 16 aligned bytes
        x = x.clone(memory_format=torch.contiguous_format)
    height, width = tile
    padded = triton.next_power_of_2(tokens)  # each split is a compile, so few sizes choose one
    width = min(width, max(16, padded))
    tiles, most = (triton.cdiv(n, height) * triton.cdiv(each, width) for each in (tokens, padded))
    gpu = torch.cuda.get_device_properties(x.device) if x.is_cuda else None
    processors = gpu.multi_processor_count if gpu else 4
    part = triton.cdiv(steps, max(1, min(fill * processors // most, k // SHORTEST)))
    parts = triton.cdiv(steps, part)
    y = x.new_empty(tokens, n)
    sums = y if parts == 1 else x.new_empty(parts, tokens, n, dtype=torch.float32)
    _product[tiles, parts](
        x, packed, scale, sums, tokens, x.stride(0), n, k, part, height, width,
        num_stages=stages, num_warps=warps,
    )  # fmt: skip
    if parts > 1:
        _add_parts[(triton.cdiv(y.numel(), BLOCK.value),)](sums, y, y.numel(), parts)
    return y
