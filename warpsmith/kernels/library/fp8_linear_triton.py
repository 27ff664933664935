"""Tensor cores limit an fp8 product with many tokens, once a single pass has quantized them.

The product is PyTorch's, or one that starts while that pass ends. Hopper's tensor cores keep few
bits of an fp8 sum, so it moves into fp32 as often as in PyTorch's. Needs sm89 or later.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait
from triton.tools.tensor_descriptor import TensorDescriptor

# A thread quantizes `per_thread` values. A tile is (outputs, tokens), with 16 or 32 outputs a
# warp, or None for PyTorch's product. `resident` programs stay on each multiprocessor and loop over
# the tiles; with 0, each tile has a program of its own.
CONFIGS = [
    dict(zip(("per_thread", "tile", "stages", "warps", "tma", "resident"), values, strict=True))
    for values in (
        (32, None, 0, 0, False, 0),
        (16, None, 0, 0, False, 0),
        (32, [128, 128], 3, 4, True, 0),
        (32, [128, 128], 3, 4, False, 0),
        (32, [256, 128], 4, 8, True, 0),
        (32, [256, 128], 4, 8, True, 1),
        (32, [256, 128], 3, 8, True, 1),
        (16, [128, 64], 4, 4, True, 0),
        (8, [64, 64], 6, 4, True, 0),
        (8, [64, 16], 6, 4, False, 0),
        (8, [64, 16], 8, 4, True, 0),
        (8, [128, 16], 8, 4, True, 0),
    )
]

INVERSE_OF_LARGEST = tl.constexpr(1 / 448)  # on a GPU, PyTorch multiplies to divide by a number
LONGEST = 32768  # values that a program holds; a longer row is read twice
DEPTH = tl.constexpr(128)  # products that tensor cores add up before fp32 takes over
GROUP = tl.constexpr(16)  # tiles of tokens that run side by side, and so share weights in L2


@triton.jit
def _quantize(
    x, quantized, scales, stride, K: tl.constexpr, BLOCK: tl.constexpr, PDL: tl.constexpr
) -> None:
    if PDL:
        gdc_launch_dependents()
    token = tl.program_id(0).to(tl.int64)
    k = tl.arange(0, BLOCK)
    values = tl.load(x + token * stride + k, k < K, 0.0).to(tl.float32)
    largest = tl.max(tl.abs(values))
    for start in range(BLOCK, K, BLOCK):
        rest = tl.load(x + token * stride + start + k, start + k < K, 0.0).to(tl.float32)
        largest = tl.maximum(largest, tl.max(tl.abs(rest)))
    scale = tl.maximum(largest, 1e-12) * INVERSE_OF_LARGEST
    tl.store(scales + token, scale)
    # Quotients of 16-bit values often fall on a tie, so an approximate division would show.
    tl.store(quantized + token * K + k, tl.div_rn(values, scale), k < K)
    for start in range(BLOCK, K, BLOCK):
        rest = tl.load(x + token * stride + start + k, start + k < K, 0.0).to(tl.float32)
        tl.store(quantized + token * K + start + k, tl.div_rn(rest, scale), start + k < K)


@triton.jit
def _load(
    matrix, first, rows, start, K: tl.constexpr, ROWS: tl.constexpr, TMA: tl.constexpr
) -> tl.tensor:
    if TMA:
        part = matrix.load([first, start])
    else:
        row, k = first + tl.arange(0, ROWS)[:, None], start + tl.arange(0, DEPTH)[None, :]
        inside = (row < rows) & ((k < K) | (K % DEPTH.value == 0))
        part = tl.load(matrix + row.to(tl.int64) * K + k, inside, 0.0)
    return part


@triton.jit
def _promote(rows, inputs, sums) -> tl.tensor:
    # Triton may fold a plain sum into the product, and with max_num_imprecise_acc the tensor cores
    # wait after every instruction.
    return tl.fma(tl.dot(rows, inputs.T), 1.0, sums)


@triton.jit
def _store(
    y, token_scales, scales, top, left, tokens, sums, N: tl.constexpr, TMA: tl.constexpr
) -> None:
    n = top + tl.arange(0, sums.shape[0])[:, None]
    token = left + tl.arange(0, sums.shape[1])[None, :]
    sums = sums * tl.load(scales + n, n < N) * tl.load(token_scales + token, token < tokens)
    if TMA:
        y.store([left, top], sums.to(y.dtype).T)
    else:
        tl.store(y + token.to(tl.int64) * N + n, sums, (n < N) & (token < tokens))


@triton.jit(do_not_specialize=["tokens"])
def _product(
    x, weight, y, token_scales, scales, tokens, N: tl.constexpr, K: tl.constexpr,
    OUTPUTS: tl.constexpr, ROWS: tl.constexpr, TOKENS: tl.constexpr,
    TMA: tl.constexpr, PERSISTENT: tl.constexpr, PDL: tl.constexpr,
) -> None:  # fmt: skip
    """Computes y's transpose, because only the tensor cores' second operand may be narrow.

    A tall tile has two halves, which take turns with the registers for a partial sum.
    """
    DOWN: tl.constexpr = triton.cdiv(N, OUTPUTS)
    across = tl.cdiv(tokens, TOKENS)
    program = tl.program_id(0)
    end = DOWN * across if PERSISTENT else program + 1
    if PDL:
        gdc_wait()
    for tile in tl.range(program, end, tl.num_programs(0) if PERSISTENT else 1, flatten=PERSISTENT):
        first = tile // (GROUP * DOWN) * GROUP
        place, group = tile - first * DOWN, tl.minimum(across - first, GROUP)
        top, left = place // group * OUTPUTS, (first + place % group) * TOKENS
        upper, lower = tl.zeros((ROWS, TOKENS), tl.float32), tl.zeros((ROWS, TOKENS), tl.float32)
        for start in range(0, K, DEPTH):
            inputs = _load(x, left, tokens, start, K, TOKENS, TMA)
            above = _load(weight, top, N, start, K, ROWS, TMA)
            if ROWS < OUTPUTS:
                below = _load(weight, top + ROWS, N, start, K, ROWS, TMA)
                lower = _promote(below, inputs, lower)
            upper = _promote(above, inputs, upper)
        _store(y, token_scales, scales, top, left, tokens, upper, N, TMA)
        if ROWS < OUTPUTS:
            _store(y, token_scales, scales, top + ROWS, left, tokens, lower, N, TMA)


def run(
    x: torch.Tensor,
    weight: torch.Tensor,
    scale: torch.Tensor,
    per_thread: int = 32,
    tile: Sequence[int] | None = None,
    stages: int = 0,
    warps: int = 0,
    tma: bool = False,
    resident: int = 0,
) -> torch.Tensor:
    (tokens, k), n = x.shape, len(weight)
    # PyTorch's product and TMA need aligned rows, and on a CPU the former has no scale for each.
    if k % 16 or n % 16 or (tile is None and not x.is_cuda):
        tile, stages, warps, tma = (64, 32), 3, 4, False
    gpu = torch.cuda.get_device_properties(x.device) if x.is_cuda else None
    pdl = gpu is not None and gpu.major >= 9
    tma = tma and (pdl or gpu is None)
    quantized = x.new_empty(tokens, k, dtype=weight.dtype)
    token_scale = x.new_empty(tokens, 1, dtype=torch.float32)
    block = min(LONGEST, triton.next_power_of_2(k))
    _quantize[(tokens,)](
        x, quantized, token_scale, x.stride(0), k, block, pdl and tile is not None,
        num_warps=min(32, max(1, block // (32 * per_thread))),
    )  # fmt: skip
    if tile is None:
        scale = scale.unsqueeze(0)
        return torch._scaled_mm(quantized, weight.t(), token_scale, scale, out_dtype=x.dtype)
    height, width = tile
    rows = 16 * warps  # as many as one instruction of each warp covers
    programs = triton.cdiv(n, height) * triton.cdiv(tokens, width)
    persistent = tma and resident > 0
    if persistent:
        programs = min(programs, resident * (gpu.multi_processor_count if gpu else 2))
    y = x.new_empty(tokens, n)
    operands = [quantized, weight, y]
    if tma:
        blocks = [width, DEPTH.value], [rows, DEPTH.value], [width, rows]
        operands = list(map(TensorDescriptor.from_tensor, operands, blocks))
    _product[(programs,)](
        *operands, token_scale, scale, tokens, n, k, height, rows, width, tma, persistent, pdl,
        num_stages=stages, num_warps=warps, launch_pdl=pdl,
    )  # fmt: skip
    return y
