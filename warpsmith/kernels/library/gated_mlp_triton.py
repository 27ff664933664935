"""Reading the weights limits a gated MLP with few tokens, and tensor cores do with many.

One product computes gate and up together and applies SwiGLU in registers. The second is PyTorch's,
or with few tokens a narrow one that is launched while the first ends.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait
from triton.tools.tensor_descriptor import TensorDescriptor

# A tile is (tokens, outputs, depth, stages, warps), or None for PyTorch's product.
CONFIGS = [
    {"first": first, "second": second, "tma": tma}
    for first, second, tma in (
        ([64, 64, 64, 4, 4], None, False),
        ([16, 32, 128, 5, 4], [16, 32, 256, 5, 4], False),
        ([16, 32, 256, 3, 4], [16, 16, 512, 4, 2], False),
        ([16, 16, 256, 3, 2], [16, 16, 256, 6, 2], False),
        ([16, 32, 128, 5, 4], [16, 32, 256, 7, 4], True),
        ([16, 64, 128, 5, 4], None, True),
        ([64, 64, 128, 4, 4], [64, 32, 128, 8, 4], True),
        ([64, 64, 128, 4, 4], None, True),
        ([128, 64, 64, 6, 8], None, True),
        ([128, 64, 64, 3, 4], None, True),
        ([128, 128, 64, 4, 8], None, True),
    )
]

GROUP = tl.constexpr(16)  # tiles of tokens that run side by side, and so share weights in L2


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


@triton.jit(do_not_specialize=["tokens", "stride"])
def _product(
    x, weight, gate, y, tokens, stride, N: tl.constexpr, K: tl.constexpr,
    TOKENS: tl.constexpr, OUTPUTS: tl.constexpr, DEPTH: tl.constexpr,
    TMA: tl.constexpr, PDL: tl.constexpr,
) -> None:  # fmt: skip
    if K % 8 == 0:
        stride = stride // 8 * 8  # shows that rows are aligned, with no compile for each stride
    SPAN: tl.constexpr = GROUP * triton.cdiv(N, OUTPUTS)
    first, place = tl.program_id(0) // SPAN * GROUP, tl.program_id(0) % SPAN
    group = tl.minimum(tl.cdiv(tokens, TOKENS) - first, GROUP)
    top, left = (first + place % group) * TOKENS, place // group * OUTPUTS
    sums, gates = tl.zeros((TOKENS, OUTPUTS), tl.float32), tl.zeros((TOKENS, OUTPUTS), tl.float32)
    if PDL and gate is None:
        gdc_wait()
    for start in range(0, K, DEPTH):
        inputs = _load(x, stride, top, tokens, start, K, TOKENS, DEPTH, TMA)
        sums = tl.dot(inputs, _load(weight, K, left, N, start, K, OUTPUTS, DEPTH, TMA).T, sums)
        if gate is not None:
            gates = tl.dot(inputs, _load(gate, K, left, N, start, K, OUTPUTS, DEPTH, TMA).T, gates)
    if gate is not None:
        if PDL:  # any sooner, and the second product would crowd onto the first free processors
            gdc_launch_dependents()
        sums *= gates * tl.sigmoid(gates)
    token, n = top + tl.arange(0, TOKENS)[:, None], left + tl.arange(0, OUTPUTS)[None, :]
    tl.store(y + token.to(tl.int64) * N + n, sums, (token < tokens) & (n < N))


def _multiply(
    x: torch.Tensor, weight: torch.Tensor, gate: torch.Tensor | None, tile: Sequence[int], tma: bool
) -> torch.Tensor:
    (tokens, k), n = x.shape, len(weight)
    height, width, depth, stages, warps = tile
    pdl = x.is_cuda and torch.cuda.get_device_properties(x.device).major >= 9
    tma = tma and k % 8 == 0 and (pdl or not x.is_cuda)
    if k % 8:  # rows that are not aligned to 16 bytes pass through registers
        height, width, depth, warps = min(height, 64), 32, 64, 4
    elif x.storage_offset() % 8 or x.stride(0) % 8 or x.stride(0) < k:
        x = x.clone(memory_format=torch.contiguous_format)
    operands = [
        TensorDescriptor.from_tensor(each, [rows, depth]) if tma and each is not None else each
        for each, rows in ((x, height), (weight, width), (gate, width))
    ]
    y = x.new_empty(tokens, n)
    _product[(triton.cdiv(tokens, height) * triton.cdiv(n, width),)](
        *operands, y, tokens, x.stride(0), n, k, height, width, depth, tma, pdl,
        num_stages=stages, num_warps=warps, launch_pdl=pdl and gate is None,
    )  # fmt: skip
    return y


def run(
    x: torch.Tensor,
    gate: torch.Tensor,
    up: torch.Tensor,
    down: torch.Tensor,
    first: Sequence[int] = (64, 64, 64, 4, 4),
    second: Sequence[int] | None = None,
    tma: bool = False,
) -> torch.Tensor:
    gated = _multiply(x, up, gate, first, tma)
    return F.linear(gated, down) if second is None else _multiply(gated, down, None, second, tma)
