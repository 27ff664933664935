"""It rounds SiLU before the product, as the reference does, and takes exp from libdevice."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

OP = "swiglu"


@triton.jit
def _swiglu(gate, up, y, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gates = tl.load(gate + at, at < count).to(tl.float32)
    silu = (gates / (1 + libdevice.exp(-gates))).to(tl.bfloat16)
    tl.store(y + at, silu * tl.load(up + at, at < count), at < count)


def run(gate, up):
    gate, up = gate.contiguous(), up.contiguous()
    y = torch.empty_like(gate)
    _swiglu[(triton.cdiv(y.numel(), 4096),)](gate, up, y, y.numel(), 4096)
    return y
