"""Reading the chosen experts' weights limits a mixture of experts, even at thousands of tokens.

So a tile multiplies some rows of one expert by all of its tokens, which it gathers as it goes, and
tokens lie along the tensor cores' narrow side. SwiGLU and the routing weight are epilogues. Each
choice of each token, a slot, has its own row of results, and a last pass adds those in order.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait
from triton.tools.tensor_descriptor import TensorDescriptor

# A tile is (rows of weights, depth, stages, warps). Both products take `few` while an expert has
# few tokens, and otherwise `first` and `second`, which are `extra` tokens wider where they need be.
CONFIGS = [
    {"few": few, "first": first, "second": second, "extra": extra, "tma": tma}
    for few, first, second, extra, tma in (
        ([64, 128, 3, 4], [128, 64, 3, 4], [128, 64, 3, 4], 0, False),
        ([128, 64, 4, 4], [128, 64, 3, 4], [128, 64, 3, 4], 32, False),
        ([64, 128, 4, 4], [256, 64, 4, 8], [256, 64, 4, 8], 32, False),
        ([64, 256, 3, 4], [256, 64, 4, 8], [128, 64, 3, 4], 32, False),
        ([32, 256, 3, 2], [128, 64, 3, 4], [256, 64, 4, 8], 32, False),
        ([128, 128, 3, 4], [256, 64, 4, 8], [128, 32, 6, 4], 32, False),
        ([32, 128, 4, 2], [128, 32, 6, 4], [128, 32, 6, 4], 32, False),
        ([128, 128, 3, 4], [256, 64, 4, 8], [256, 64, 4, 8], 32, True),
        ([64, 256, 3, 4], [256, 64, 4, 8], [128, 64, 3, 4], 32, True),
        ([64, 128, 3, 4], [128, 64, 3, 4], [128, 64, 3, 4], 32, True),
        ([128, 64, 4, 4], [256, 64, 4, 8], [128, 64, 3, 4], 16, True),
        ([64, 128, 5, 4], [256, 64, 4, 8], [256, 64, 4, 8], 64, True),
        ([32, 256, 4, 2], [256, 64, 4, 8], [256, 64, 4, 8], 0, True),
    )
]

SAFE = (64, 64, 3, 4)  # a tile small enough to pass through registers
FEW = 32  # tokens in a tile; if the batch has no more, a tile finds its own and nothing routes
WIDEST = 128  # with `extra`, as many tokens as registers can accumulate for 256 rows
GROUP = tl.constexpr(8)  # tiles of tokens that run side by side, and so share weights in L2


@triton.jit
def _slots(experts, expert, token, tokens, STRIDE: tl.constexpr, CHOSEN: tl.constexpr) -> tl.tensor:
    """For each token, the slot in which it chose the expert, or -1."""
    choice = tl.arange(0, triton.next_power_of_2(CHOSEN))[None, :]
    token = token[:, None]
    ids = tl.load(experts + token * STRIDE + choice, (token < tokens) & (choice < CHOSEN), -1)
    return tl.max(tl.where(ids.to(tl.int32) == expert, token * CHOSEN + choice, -1), 1)


@triton.jit(do_not_specialize=["tokens"])
def _route(
    experts, order, counts, tokens,
    STRIDE: tl.constexpr, CHOSEN: tl.constexpr, BLOCK: tl.constexpr, PDL: tl.constexpr,
) -> None:  # fmt: skip
    """Lists one expert's slots. No token chooses it twice, so `tokens` places are enough."""
    if PDL:
        gdc_launch_dependents()
    expert = tl.program_id(0)
    count = 0
    for start in range(0, tokens, BLOCK):
        slots = _slots(experts, expert, start + tl.arange(0, BLOCK), tokens, STRIDE, CHOSEN)
        hits = (slots >= 0).to(tl.int32)
        tl.store(order + expert * tokens + count + tl.cumsum(hits) - 1, slots, slots >= 0)
        count += tl.sum(hits)
    tl.store(counts + expert, count)


@triton.jit
def _place(counts, EXPERTS: tl.constexpr, BLOCKS: tl.constexpr, WIDTH: tl.constexpr) -> tl.tuple:
    """This program's expert and block of rows, and where its slots start and how many follow."""
    program = tl.program_id(0)
    each = tl.arange(0, triton.next_power_of_2(EXPERTS))
    loads = tl.load(counts + each, each < EXPERTS, 0)
    programs = tl.cdiv(loads, WIDTH) * BLOCKS
    is_before = tl.cumsum(programs) <= program
    expert = tl.sum(is_before.to(tl.int32))
    program -= tl.sum(tl.where(is_before, programs, 0))
    count = tl.sum(tl.where(each == expert, loads, 0))  # 0 for the grid's spare programs
    first = program // (GROUP * BLOCKS) * GROUP
    group = tl.maximum(tl.minimum(tl.cdiv(count, WIDTH) - first, GROUP), 1)
    program -= first * BLOCKS
    start = (first + program % group) * WIDTH
    return expert, program // group, start, count - start


@triton.jit
def _gather(x, stride, slots, k, inside, SHARE: tl.constexpr) -> tl.tensor:
    """Columns k of the slots' inputs, transposed. SHARE slots have the same row of x."""
    rows = x + (tl.maximum(slots, 0) // SHARE).to(tl.int64) * stride
    return tl.load(rows[None, :] + k[:, None], (slots >= 0)[None, :] & inside[:, None], 0.0)


@triton.jit
def _rows(matrix, first, last, K: tl.constexpr, HALF: tl.constexpr) -> tl.tensor:
    """Rows beyond the last repeat it, and their results are never stored."""
    return matrix + tl.minimum(first + tl.arange(0, HALF), last).to(tl.int64)[:, None] * K


@triton.jit
def _store(y, slots, first, sums, N: tl.constexpr) -> None:
    n = first + tl.arange(0, sums.shape[0])[:, None]
    places = y + slots.to(tl.int64)[None, :] * N + n
    tl.store(places, sums.to(y.dtype.element_ty), (slots >= 0)[None, :] & (n < N))


@triton.jit
def _weight(weights, slots, STRIDE: tl.constexpr, CHOSEN: tl.constexpr) -> tl.tensor:
    return tl.load(weights + slots // CHOSEN * STRIDE + slots % CHOSEN, slots >= 0, 0.0)


@triton.jit
def _finish(upper, lower, slots, y, weight, block, N: tl.constexpr) -> None:
    HALF: tl.constexpr = upper.shape[0]
    if weight is None:
        _store(y, slots, block * HALF, upper * tl.sigmoid(upper) * lower, N)
    else:
        _store(y, slots, 2 * block * HALF, upper * weight[None, :], N)
        _store(y, slots, (2 * block + 1) * HALF, lower * weight[None, :], N)


@triton.jit
def _tile(
    x, stride, matrix, descriptor, y, weights, expert, block, slots, more,
    N: tl.constexpr, K: tl.constexpr, WEIGHTS_STRIDE: tl.constexpr,
    CHOSEN: tl.constexpr, HALF: tl.constexpr, DEPTH: tl.constexpr, PDL: tl.constexpr,
) -> None:  # fmt: skip
    """Two halves of a block of rows times the inputs of `slots`, and of `more` unless None."""
    SHARE: tl.constexpr = CHOSEN if weights is None else 1
    if weights is None:  # the halves are gate and up
        top, gap, last = 2 * expert * N + block * HALF, N, 2 * (expert + 1) * N - 1
    else:
        top, gap, last = expert * N + 2 * block * HALF, HALF, (expert + 1) * N - 1
    above, below = _rows(matrix, top, last, K, HALF), _rows(matrix, top + gap, last, K, HALF)
    upper = tl.zeros((HALF, slots.shape[0]), tl.float32)
    lower = tl.zeros_like(upper)
    weight = None if weights is None else _weight(weights, slots, WEIGHTS_STRIDE, CHOSEN)
    if more is not None:
        more_upper = tl.zeros((HALF, more.shape[0]), tl.float32)
        more_lower = tl.zeros_like(more_upper)
        more_weight = None if weights is None else _weight(weights, more, WEIGHTS_STRIDE, CHOSEN)
    if PDL and weights is not None:
        gdc_wait()
    for start in range(0, K, DEPTH):
        k = start + tl.arange(0, DEPTH)
        inside = (k < K) | (K % DEPTH == 0)
        if descriptor is None:
            a = tl.load(above + k[None, :], inside[None, :], 0.0)
            b = tl.load(below + k[None, :], inside[None, :], 0.0)
        else:
            a, b = descriptor.load([top, start]), descriptor.load([top + gap, start])
        inputs = _gather(x, stride, slots, k, inside, SHARE)
        upper, lower = tl.dot(a, inputs, upper), tl.dot(b, inputs, lower)
        if more is not None:
            others = _gather(x, stride, more, k, inside, SHARE)
            more_upper, more_lower = tl.dot(a, others, more_upper), tl.dot(b, others, more_lower)
    _finish(upper, lower, slots, y, weight, block, N)
    if more is not None:
        _finish(more_upper, more_lower, more, y, more_weight, block, N)


@triton.jit(do_not_specialize=["tokens", "stride"])
def _product(
    x, stride, matrix, descriptor, y, weights, experts, order, counts, tokens,
    N: tl.constexpr, K: tl.constexpr, EXPERTS: tl.constexpr, CHOSEN: tl.constexpr,
    WEIGHTS_STRIDE: tl.constexpr, EXPERTS_STRIDE: tl.constexpr,
    HALF: tl.constexpr, DEPTH: tl.constexpr, WIDTH: tl.constexpr, EXTRA: tl.constexpr,
    BLOCKS: tl.constexpr, PDL: tl.constexpr,
) -> None:  # fmt: skip
    """The first product if `weights` is None, and otherwise the second."""
    if K % 8 == 0 and N % 8 == 0:
        stride = stride // 8 * 8  # shows that rows are aligned, with no compile for each stride
    if PDL:
        # The second product reads the lists before it waits, so it must not start before they end.
        if weights is None:
            gdc_wait()
        gdc_launch_dependents()
    if order is None:
        # The grid spans the experts or the slots, whichever are fewer.
        tile, block = tl.program_id(0) // BLOCKS, tl.program_id(0) % BLOCKS
        by_slot = tokens * CHOSEN < EXPERTS
        expert = tile
        if by_slot:
            expert = tl.load(experts + tile // CHOSEN * EXPERTS_STRIDE + tile % CHOSEN).to(tl.int32)
        slots = _slots(experts, expert, tl.arange(0, WIDTH), tokens, EXPERTS_STRIDE, CHOSEN)
        last = tl.max(slots)
        count = tl.where(by_slot, last == tile, last >= 0).to(tl.int32)
    else:
        expert, block, start, count = _place(counts, EXPERTS, BLOCKS, WIDTH + EXTRA)
        listed = order + expert * tokens + start
        slots = tl.load(listed + tl.arange(0, WIDTH), tl.arange(0, WIDTH) < count, -1)
    if EXTRA and count > WIDTH:
        place = WIDTH + tl.arange(0, EXTRA)
        _tile(
            x, stride, matrix, descriptor, y, weights, expert, block, slots,
            tl.load(listed + place, place < count, -1),
            N, K, WEIGHTS_STRIDE, CHOSEN, HALF, DEPTH, PDL,
        )  # fmt: skip
    elif count > 0:
        _tile(
            x, stride, matrix, descriptor, y, weights, expert, block, slots, None,
            N, K, WEIGHTS_STRIDE, CHOSEN, HALF, DEPTH, PDL,
        )  # fmt: skip


@triton.jit
def _add_slots(
    routed, y, N: tl.constexpr, CHOSEN: tl.constexpr, BLOCK: tl.constexpr, PDL: tl.constexpr
) -> None:
    if PDL:
        gdc_wait()
    token = tl.program_id(0).to(tl.int64) // tl.cdiv(N, BLOCK)
    n = tl.program_id(0) % tl.cdiv(N, BLOCK) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for choice in tl.static_range(CHOSEN):
        total += tl.load(routed + (token * CHOSEN + choice) * N + n, n < N, 0.0).to(tl.float32)
    tl.store(y + token * N + n, total, n < N)


def run(
    x: torch.Tensor,
    gate_up: torch.Tensor,
    down: torch.Tensor,
    experts: torch.Tensor,
    weights: torch.Tensor,
    few: Sequence[int] = (64, 128, 3, 4),
    first: Sequence[int] = (128, 64, 3, 4),
    second: Sequence[int] = (128, 64, 3, 4),
    extra: int = 0,
    tma: bool = False,
) -> torch.Tensor:
    (tokens, chosen), (count, hidden, inner) = experts.shape, down.shape
    slots = tokens * chosen
    pdl = x.is_cuda and torch.cuda.get_device_properties(x.device).major >= 9
    tma = tma and (pdl or not x.is_cuda)
    # Three deviations over the mean load cover nearly every expert. A busier one takes more tiles.
    busy = tokens if tokens <= FEW else min(tokens, slots / count + 3 * (slots / count) ** 0.5)
    width = next((each for each in (16, 32, 64) if busy <= each), WIDEST)
    extra = extra if busy > WIDEST else 0
    if width <= FEW:
        first = second = few
    if hidden % 8 or inner % 8:  # asynchronous copies move 16 aligned bytes
        first, second, width, extra, tma = SAFE, SAFE, min(width, FEW), 0, False
    elif x.storage_offset() % 8 or x.stride(0) % 8:
        x = x.clone(memory_format=torch.contiguous_format)
    gated, routed = x.new_empty(slots, inner), x.new_empty(slots, hidden)
    y = x.new_empty(tokens, hidden)
    order = counts = None
    tiles = min(count, slots)
    if tokens > FEW:
        order = x.new_empty(count, tokens, dtype=torch.int32)
        counts = x.new_empty(count, dtype=torch.int32)
        tiles += (slots - tiles) // (width + extra)
        block, warps = (256, 8) if tokens <= 512 else (2048, 16)
        _route[(count,)](
            experts, order, counts, tokens, experts.stride(0), chosen, block, pdl, num_warps=warps
        )
    for source, matrix, target, factors, (rows, depth, stages, warps) in (
        (x, gate_up, gated, None, first),
        (gated, down, routed, weights, second),
    ):
        descriptor = None
        if tma:
            descriptor = TensorDescriptor.from_tensor(matrix.flatten(0, 1), [rows // 2, depth])
        blocks = triton.cdiv(matrix.shape[1], rows)
        _product[(tiles * blocks,)](
            source, source.stride(0), matrix, descriptor, target, factors, experts, order, counts,
            tokens, target.shape[1], source.shape[1], count, chosen,
            weights.stride(0), experts.stride(0),
            rows // 2, depth, width, extra, blocks, pdl, num_stages=stages, num_warps=warps,
            launch_pdl=pdl and (order is not None or factors is not None),
        )  # fmt: skip
    grid = (tokens * triton.cdiv(hidden, 1024),)
    _add_slots[grid](routed, y, hidden, chosen, 1024, pdl, launch_pdl=pdl)
    return y
