"""Reading the weights limits an int8 product with few tokens, so they widen only in registers.

They are the tensor cores' first operand, which may stay there, and tokens lie along the narrow
side. With thousands of tokens it can pay to widen them once, for PyTorch's product.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

# A tile is (outputs, most tokens, depth), or None for PyTorch's product. The depth is split until
# each multiprocessor has about `fill` programs.
CONFIGS = [
    dict(zip(("tile", "stages", "warps", "fill"), values, strict=True))
    for values in (
        ([64, 64, 128], 4, 4, 2),
        ([64, 32, 256], 4, 4, 2),
        ([64, 32, 256], 3, 4, 4),
        ([32, 16, 256], 4, 2, 4),
        ([128, 64, 128], 4, 8, 1),
        ([64, 128, 128], 3, 4, 2),
        ([128, 128, 128], 4, 8, 1),
        ([128, 32, 128], 4, 4, 2),
        (None, 0, 0, 0),
    )
]

GROUP = tl.constexpr(8)  # tiles of tokens that run side by side, and so share weights in L2
SHORTEST = 512  # a shorter part of the depth would not repay the adding up
BLOCK = tl.constexpr(1024)  # values for a program of the passes before and after a product


@triton.jit(do_not_specialize=["tokens", "stride"])
def _product(
    x, weight, scale, y, tokens, stride,
    N: tl.constexpr, K: tl.constexpr, PART: tl.constexpr,
    OUTPUTS: tl.constexpr, TOKENS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    stride = stride // 8 * 8  # shows that rows are aligned, with no compile for each stride
    SPAN: tl.constexpr = GROUP * triton.cdiv(N, OUTPUTS)
    first, place = tl.program_id(0) // SPAN * GROUP, tl.program_id(0) % SPAN
    group = tl.minimum(tl.cdiv(tokens, TOKENS) - first, GROUP)
    n = (place // group * OUTPUTS + tl.arange(0, OUTPUTS)).to(tl.int64)[:, None]
    token = ((first + place % group) * TOKENS + tl.arange(0, TOKENS)).to(tl.int64)[None, :]
    part = tl.program_id(1)
    factor = tl.load(scale + n, n < N, 0.0).to(tl.float32)
    sums = tl.zeros((OUTPUTS, TOKENS), tl.float32)
    for step in range(part * PART, tl.minimum((part + 1) * PART, tl.cdiv(K, DEPTH))):
        k = step * DEPTH + tl.arange(0, DEPTH)
        inside = (k < K) | (K % DEPTH == 0)
        rows = tl.load(weight + n * K + k[None, :], (n < N) & inside[None, :], 0)
        inputs = tl.load(x + token * stride + k[:, None], (token < tokens) & inside[:, None], 0.0)
        # Left to accumulate from registers, Hopper's tensor cores wait after every instruction.
        sums += tl.dot(rows.to(inputs.dtype), inputs) * factor
    tl.store(y + (part * tokens + token) * N + n, sums, (n < N) & (token < tokens))


@triton.jit
def _add_parts(parts, y, size, PARTS: tl.constexpr) -> None:
    place = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for part in tl.static_range(PARTS):
        total += tl.load(parts + part * size + place, place < size)
    tl.store(y + place, total, place < size)


@triton.jit
def _widen(weight, scale, wide, K: tl.constexpr) -> None:
    n = tl.program_id(0).to(tl.int64)
    factor = tl.load(scale + n).to(tl.float32)
    for start in range(0, K, 4 * BLOCK):
        k = start + tl.arange(0, 4 * BLOCK)
        tl.store(wide + n * K + k, tl.load(weight + n * K + k, k < K) * factor, k < K)


def run(
    x: torch.Tensor,
    weight: torch.Tensor,
    scale: torch.Tensor,
    tile: Sequence[int] | None = (64, 64, 128),
    stages: int = 4,
    warps: int = 4,
    fill: int = 2,
) -> torch.Tensor:
    (tokens, k), n = x.shape, len(weight)
    if tile is None or k % 16:  # asynchronous copies move 16 aligned bytes
        wide = x.new_empty(n, k)
        _widen[(n,)](weight, scale, wide, k, num_warps=8)
        return F.linear(x, wide)
    if x.storage_offset() % 8 or x.stride(0) % 8:
        x = x.clone(memory_format=torch.contiguous_format)
    height, width, depth = tile
    padded = triton.next_power_of_2(tokens)  # each split is a compile, so few sizes choose one
    width = min(width, max(16, padded))
    tiles, most = (triton.cdiv(n, height) * triton.cdiv(each, width) for each in (tokens, padded))
    gpu = torch.cuda.get_device_properties(x.device) if x.is_cuda else None
    processors = gpu.multi_processor_count if gpu else 4
    steps = triton.cdiv(k, depth)
    part = triton.cdiv(steps, max(1, min(fill * processors // most, k // SHORTEST)))
    parts = triton.cdiv(steps, part)
    y = x.new_empty(tokens, n)
    sums = y if parts == 1 else x.new_empty(parts, tokens, n, dtype=torch.float32)
    _product[tiles, parts](
        x, weight, scale, sums, tokens, x.stride(0), n, k, part, height, width, depth,
        num_stages=stages, num_warps=warps,
    )  # fmt: skip
    if parts > 1:
        _add_parts[(triton.cdiv(y.numel(), BLOCK.value),)](sums, y, y.numel(), parts)
    return y
