"""Memory limits SwiGLU: two reads and a write of each element, in the order in which they lie.

With few tokens, latency is the limit instead, and small blocks spread the work over more SMs.
"""

import math

import torch
import triton
import triton.language as tl

# With `evict`, what was read leaves L2 first, and more of the output stays for the next op.
CONFIGS = [
    {"block": block, "warps": warps, "evict": evict}
    for block, warps, evict in (
        (1024, 4, False),
        (1024, 4, True),
        (1024, 8, False),
        (2048, 4, False),
        (2048, 8, False),
        (2048, 8, True),
        (4096, 8, True),
        (512, 4, False),
        (512, 8, False),
        (256, 2, False),
    )
]

TALLEST = 65535  # programs along the second axis of a grid
LOG2_E = tl.constexpr(math.log2(math.e))


@triton.jit(do_not_specialize=["tokens"])
def _swiglu(
    gate, up, y, gate_stride, up_stride, tokens, width, BLOCK: tl.constexpr, POLICY: tl.constexpr
) -> None:
    token = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)).to(tl.int64)
    columns = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    real = (columns < width) & (token < tokens)
    gates = tl.load(gate + token * gate_stride + columns, real, eviction_policy=POLICY)
    ups = tl.load(up + token * up_stride + columns, real, eviction_policy=POLICY)
    gates = gates.to(tl.float32)
    silu = gates / (1 + tl.exp2(gates * -LOG2_E))  # exp would spend instructions on subnormals
    tl.store(y + token * width + columns, silu * ups.to(tl.float32), real)


def run(
    gate: torch.Tensor, up: torch.Tensor, block: int = 1024, warps: int = 4, evict: bool = False
) -> torch.Tensor:
    tokens, width = gate.shape
    y = gate.new_empty(gate.shape)
    layers = triton.cdiv(tokens, TALLEST)
    _swiglu[triton.cdiv(width, block), triton.cdiv(tokens, max(1, layers)), layers](
        gate, up, y, gate.stride(0), up.stride(0), tokens, width,
        block, "evict_first" if evict else "", num_warps=warps,
    )  # fmt: skip
    return y
