"""Tensor cores limit a product with many tokens, and reading the weights one with few.

Programs take tiles in groups that share their operands in L2. A persistent one loads its next tile
while it stores the last. A configuration sums every row in the same order, whatever the batch.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

# A tile is (tokens, outputs, depth). `resident` programs stay on each multiprocessor and loop over
# the tiles; with 0, each tile has a program of its own. `group` tiles of tokens run side by side.
CONFIGS = [
    dict(zip(("tile", "stages", "warps", "tma", "resident", "group"), values, strict=True))
    for values in (
        ([128, 128, 64], 3, 4, False, 0, 8),
        ([128, 256, 64], 3, 8, False, 0, 16),
        ([128, 256, 64], 4, 8, True, 0, 16),
        ([128, 256, 64], 3, 8, True, 1, 8),
        ([128, 256, 64], 4, 8, True, 1, 16),
        ([256, 128, 64], 4, 8, True, 1, 8),
        ([128, 128, 64], 3, 4, True, 2, 16),
        ([128, 128, 64], 5, 8, True, 1, 8),
        ([64, 128, 64], 4, 4, True, 0, 8),
        ([64, 64, 128], 4, 4, False, 0, 8),
        ([64, 32, 128], 6, 4, True, 0, 8),
        ([16, 64, 128], 5, 4, False, 0, 8),
        ([16, 32, 256], 5, 4, False, 0, 8),
        ([16, 32, 512], 4, 4, False, 0, 8),
        ([16, 16, 512], 4, 2, False, 0, 8),
        ([16, 32, 256], 7, 4, True, 0, 8),
    )
]

STORED = tl.constexpr(8192)  # outputs that TMA stores at once, from what the stages leave free
FARTHEST = 8  # rows; a stride is compiled in, and that of last tokens varies with the prompt


@triton.jit
def _load(
    matrix, first, rows, start, K: tl.constexpr, STRIDE: tl.constexpr,
    ROWS: tl.constexpr, DEPTH: tl.constexpr, TMA: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    if TMA:
        part = matrix.load([first, start])
    else:
        row, k = first + tl.arange(0, ROWS)[:, None], start + tl.arange(0, DEPTH)[None, :]
        inside = (row < rows) & ((k < K) | (K % DEPTH == 0))
        part = tl.load(matrix + row.to(tl.int64) * STRIDE + k, inside, 0.0)
    return part


@triton.jit
def _store_in_strips(y, top, left, result) -> None:
    ROWS: tl.constexpr = result.shape[0]
    HALF: tl.constexpr = result.shape[1] // 2
    if 2 * HALF == y.block_shape[1]:
        y.store([top, left], result)
    else:
        first, second = result.reshape(ROWS, 2, HALF).permute(0, 2, 1).split()
        _store_in_strips(y, top, left, first)
        _store_in_strips(y, top, left + HALF, second)


@triton.jit(do_not_specialize=["tokens"])
def _linear(
    x, weight, y, tokens, N: tl.constexpr, K: tl.constexpr, STRIDE: tl.constexpr,
    TOKENS: tl.constexpr, OUTPUTS: tl.constexpr, DEPTH: tl.constexpr, GROUP: tl.constexpr,
    TMA: tl.constexpr, PERSISTENT: tl.constexpr,
) -> None:  # fmt: skip
    ACROSS: tl.constexpr = triton.cdiv(N, OUTPUTS)
    down = tl.cdiv(tokens, TOKENS)
    program = tl.program_id(0)
    end = down * ACROSS if PERSISTENT else program + 1
    for tile in tl.range(program, end, tl.num_programs(0) if PERSISTENT else 1, flatten=PERSISTENT):
        first, place = tile // (GROUP * ACROSS) * GROUP, tile % (GROUP * ACROSS)
        group = tl.minimum(down - first, GROUP)
        top, left = (first + place % group) * TOKENS, place // group * OUTPUTS
        sums = tl.zeros((TOKENS, OUTPUTS), tl.float32)
        for start in range(0, K, DEPTH):
            inputs = _load(x, top, tokens, start, K, STRIDE, TOKENS, DEPTH, TMA)
            sums = tl.dot(inputs, _load(weight, left, N, start, K, K, OUTPUTS, DEPTH, TMA).T, sums)
        if TMA:
            _store_in_strips(y, top, left, sums.to(y.dtype))
        else:
            token, n = top + tl.arange(0, TOKENS)[:, None], left + tl.arange(0, OUTPUTS)[None, :]
            tl.store(y + token.to(tl.int64) * N + n, sums, (token < tokens) & (n < N))


def run(
    x: torch.Tensor,
    weight: torch.Tensor,
    tile: Sequence[int] = (128, 128, 64),
    stages: int = 3,
    warps: int = 4,
    tma: bool = False,
    resident: int = 0,
    group: int = 8,
) -> torch.Tensor:
    (tokens, k), n = x.shape, len(weight)
    height, width, depth = tile
    gpu = torch.cuda.get_device_properties(x.device) if x.is_cuda else None
    tma = tma and k % 8 == 0 and n % 8 == 0 and (gpu is None or gpu.major >= 9)
    if x.stride(0) > FARTHEST * k:
        x = x.clone(memory_format=torch.contiguous_format)
    if k % 8:  # rows that are not aligned to 16 bytes pass through registers
        height, width, depth, warps = min(height, 64), min(width, 64), 64, 4
    elif x.storage_offset() % 8 or x.stride(0) % 8 or x.stride(0) < k:
        x = x.clone(memory_format=torch.contiguous_format)
    y = x.new_empty(tokens, n)
    programs = triton.cdiv(tokens, height) * triton.cdiv(n, width)
    persistent = tma and resident > 0
    if persistent:
        programs = min(programs, resident * (gpu.multi_processor_count if gpu else 2))
    operands = [x, weight, y]
    if tma:
        blocks = [height, depth], [width, depth], [height, min(width, STORED.value // height)]
        operands = list(map(TensorDescriptor.from_tensor, operands, blocks))
    _linear[(programs,)](
        *operands, tokens, n, k, x.stride(0), height, width, depth, group, tma, persistent,
        num_stages=stages, num_warps=warps,
    )  # fmt: skip
    return y
