"""Tensor cores limit a product with many tokens, and reading the weights one with few.

Programs take tiles in groups that share their operands in L2. A persistent one loads its next tile
while it stores the last. Every tile sums a row in the same order, so a configuration may suit its
tile to the batch and still be invariant, if the GPU's tensor instructions all round alike.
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
# A batch of few tokens takes the `thin` (tile, stages, warps) instead.
CONFIGS += [
    {**CONFIGS[wide], "thin": thin}
    for wide, thin in (
        (3, [[16, 32, 512], 4, 4]),
        (4, [[16, 32, 256], 5, 4]),
        (3, [[64, 32, 128], 6, 4]),
    )
]

FEW = 64  # tokens; with more, thin tiles would read the weights from L2 too often
STORED = 8192  # outputs that TMA stores at once, from what the stages leave free


@triton.jit
def _load(
    matrix, stride, first, rows, start,
    K: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr, TMA: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    if TMA:
        part = matrix.load([first, start])
    else:
        row, k = first + tl.arange(0, ROWS)[:, None], start + tl.arange(0, DEPTH)[None, :]
        inside = (row < rows) & ((k < K) | (K % DEPTH == 0))
        part = tl.load(matrix + row.to(tl.int64) * stride + k, inside, 0.0)
    return part


@triton.jit
def _store(
    y, top, left, tokens, result, N: tl.constexpr, STRIP: tl.constexpr, TMA: tl.constexpr
) -> None:
    ROWS: tl.constexpr = result.shape[0]
    HALF: tl.constexpr = result.shape[1] // 2
    if 2 * HALF > STRIP:
        first, second = result.reshape(ROWS, 2, HALF).permute(0, 2, 1).split()
        _store(y, top, left, tokens, first, N, STRIP, TMA)
        _store(y, top, left + HALF, tokens, second, N, STRIP, TMA)
    elif TMA:
        y.store([top, left], result)
    else:
        token, n = top + tl.arange(0, ROWS)[:, None], left + tl.arange(0, STRIP)[None, :]
        tl.store(y + token.to(tl.int64) * N + n, result, (token < tokens) & (n < N))


@triton.jit(do_not_specialize=["tokens", "stride"])
def _linear(
    x, weight, y, tokens, stride, N: tl.constexpr, K: tl.constexpr,
    TOKENS: tl.constexpr, OUTPUTS: tl.constexpr, DEPTH: tl.constexpr, GROUP: tl.constexpr,
    STRIP: tl.constexpr, TMA: tl.constexpr, PERSISTENT: tl.constexpr,
) -> None:  # fmt: skip
    if K % 8 == 0:
        stride = stride // 8 * 8  # shows that rows are aligned, with no compile for each stride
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
            inputs = _load(x, stride, top, tokens, start, K, TOKENS, DEPTH, TMA)
            sums = tl.dot(inputs, _load(weight, K, left, N, start, K, OUTPUTS, DEPTH, TMA).T, sums)
        if TMA and N % 8 == 0:
            _store(y, top, left, tokens, sums.to(y.dtype), N, STRIP, True)
        else:
            _store(y, top, left, tokens, sums.to(y.dtype.element_ty), N, STRIP, False)


def run(
    x: torch.Tensor,
    weight: torch.Tensor,
    tile: Sequence[int] = (128, 128, 64),
    stages: int = 3,
    warps: int = 4,
    tma: bool = False,
    resident: int = 0,
    group: int = 8,
    thin: tuple[Sequence[int], int, int] | None = None,
) -> torch.Tensor:
    (tokens, k), n = x.shape, len(weight)
    if thin and tokens <= FEW:
        (tile, stages, warps), tma, group = thin, False, 8
    height, width, depth = tile
    gpu = torch.cuda.get_device_properties(x.device) if x.is_cuda else None
    tma = tma and k % 8 == 0 and (gpu is None or gpu.major >= 9)
    if k % 8:  # rows that are not aligned to 16 bytes pass through registers
        height, width, depth, warps = min(height, 64), min(width, 64), 64, 4
    elif x.storage_offset() % 8 or x.stride(0) % 8 or x.stride(0) < k:
        x = x.clone(memory_format=torch.contiguous_format)
    y = x.new_empty(tokens, n)
    programs = triton.cdiv(tokens, height) * triton.cdiv(n, width)
    persistent = tma and n % 8 == 0 and resident > 0
    if persistent:
        programs = min(programs, resident * (gpu.multi_processor_count if gpu else 2))
    # The logits of an odd vocabulary are stored one by one, and each address takes registers.
    strip = min(width, STORED // height) if tma or n % 8 else width
    operands = [x, weight, y]
    if tma:
        blocks = [height, depth], [width, depth]
        operands[:2] = map(TensorDescriptor.from_tensor, (x, weight), blocks)
    if tma and n % 8 == 0:
        operands[2] = TensorDescriptor.from_tensor(y, [height, strip])
    _linear[(programs,)](
        *operands, tokens, x.stride(0), n, k, height, width, depth, group, strip, tma, persistent,
        num_stages=stages, num_warps=warps,
    )  # fmt: skip
    return y
