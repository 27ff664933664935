"""With few tokens, reading three matrices limits a gated MLP, and DRAM must not rest between them.

One kernel streams gate and up together and applies the activation. Behind its last copies it
prefetches the start of down, whose kernel begins beside it and waits only for the hidden values.
"""

from typing import Any

import torch
import torch.nn.functional as F

# thin_product.h explains the keys. With 114 KiB, both kernels fit one of Hopper's SMs at once.
# `split` is for down, whose rows are few and long, and `preview` is its KiB prefetched for each SM.
CONFIGS = [
    {"warps": warps, "blocks": blocks, "kib": kib, "split": split, "preview": preview}
    for warps, blocks, kib, split, preview in (
        (16, 1, 114, 1, 0),
        (16, 1, 114, 1, 32),
        (16, 1, 114, 1, 64),
        (16, 1, 114, 2, 0),
        (16, 1, 114, 2, 48),
        (16, 1, 228, 1, 64),
        (16, 1, 228, 2, 0),
        (16, 1, 228, 2, 96),
        (8, 2, 114, 1, 48),
        (8, 2, 114, 2, 48),
        (8, 2, 228, 4, 64),
        (16, 2, 228, 1, 64),
        (16, 2, 228, 4, 64),
        (8, 4, 228, 2, 64),
    )
]
MOST_TOKENS = 64  # what one pass over the weights serves

SOURCE = r"""
#include <thin_product.h>

template <class T> struct Gated : Dense<T> { static constexpr bool GATED = true; };
template <class T> struct Down : Dense<T> { static constexpr bool FOLLOWS = true; };

extern "C" void gated_mlp(const void* x, const void* gate, const void* up, const void* down,
                          void* hidden, void* y, int64_t tokens, int64_t inputs, int64_t width,
                          int64_t outputs, int64_t x_stride, int64_t dtype, int64_t warps,
                          int64_t blocks, int64_t kib, int64_t split, int64_t preview,
                          cudaStream_t stream) {
  Product first = {x, gate, hidden, tokens, inputs, width, x_stride};
  first.up = up, first.next = preview_of(down, outputs, width * sizeof(__half), preview);
  const Product second = {hidden, down, y, tokens, width, outputs, width};
  auto gated = dtype == 1 ? launch<Gated<__half>> : launch<Gated<__nv_bfloat16>>;
  auto projected = dtype == 1 ? launch<Down<__half>> : launch<Down<__nv_bfloat16>>;
  gated(first, {warps, blocks, kib, 1}, stream);
  projected(second, {warps, blocks, kib, split}, stream);
}
"""

native: Any


def build(toolchain: Any) -> None:
    global native
    native = toolchain.cuda(SOURCE)


def aligned(x: torch.Tensor) -> torch.Tensor:
    """Its rows start at multiples of 16 bytes, if need be in a copy."""
    offsets = (x.storage_offset(), *x.stride()[:-1])
    if x.stride(-1) != 1 or any(each * x.itemsize % 16 for each in offsets):
        return x.clone(memory_format=torch.contiguous_format)
    return x


def run(
    x: torch.Tensor,
    gate: torch.Tensor,
    up: torch.Tensor,
    down: torch.Tensor,
    warps: int = 16,
    blocks: int = 1,
    kib: int = 114,
    split: int = 1,
    preview: int = 0,
) -> torch.Tensor:
    suits = 0 < len(x) <= MOST_TOKENS and gate.numel() and down.numel()
    if not (suits and x.itemsize == 2 and x.shape[1] % 8 == 0 and len(gate) % 8 == 0):
        return F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)
    x, gate, up, down = map(aligned, (x, gate.contiguous(), up.contiguous(), down.contiguous()))
    hidden, y = x.new_empty(len(x), len(gate)), x.new_empty(len(x), len(down))
    sizes = (*x.shape, len(gate), len(down), x.stride(0))
    tuning = (warps, blocks, kib, split, preview)
    native.gated_mlp(x, gate, up, down, hidden, y, *sizes, x.dtype, *tuning)
    return y
