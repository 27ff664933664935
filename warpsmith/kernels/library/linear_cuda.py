"""With few tokens, reading the weights limits a product, so every SM streams an equal share once.

A configuration with `slices` fixes the order of each sum and never hands over to cuBLAS, so it is
batch invariant.
"""

from typing import Any

import torch
import torch.nn.functional as F

# thin_product.h explains the keys.
CONFIGS = [
    {"warps": warps, "blocks": blocks, "kib": kib, "split": split, "slices": slices}
    for warps, blocks, kib, split, slices in (
        (16, 1, 228, 1, 4),
        (16, 1, 228, 1, 2),
        (8, 2, 228, 1, 2),
        (16, 1, 228, 1, 8),
        (8, 2, 228, 2, 4),
        (16, 1, 228, 1, 0),
        (16, 1, 132, 1, 0),
        (8, 1, 100, 1, 0),
        (16, 1, 228, 2, 0),
        (8, 2, 164, 1, 0),
        (8, 2, 164, 2, 0),
        (8, 2, 228, 4, 0),
        (16, 2, 228, 1, 0),
        (8, 4, 228, 1, 0),
    )
]
MOST_TOKENS = 64  # what one pass over the weights serves

SOURCE = r"""
#include <thin_product.h>

extern "C" void linear(const void* x, const void* weight, void* y, int64_t tokens, int64_t inputs,
                       int64_t outputs, int64_t x_stride, int64_t dtype, int64_t warps,
                       int64_t blocks, int64_t kib, int64_t split, int64_t slices,
                       cudaStream_t stream) {
  auto typed = dtype == 1 ? launch<Dense<__half>> : launch<Dense<__nv_bfloat16>>;
  typed({x, weight, y, tokens, inputs, outputs, x_stride}, {warps, blocks, kib, split, slices},
        stream);
}
"""

native: Any


def build(toolchain: Any) -> None:
    global native
    native = toolchain.cuda(SOURCE)


def aligned(x: torch.Tensor) -> torch.Tensor:
    """Its rows start and end at multiples of 16 bytes, if need be in a copy padded with zeros."""
    if x.shape[1] % 8:
        return F.pad(x, (0, -x.shape[1] % 8)).contiguous()
    if x.storage_offset() % 8 or x.stride(0) % 8 or x.stride(1) != 1:
        return x.clone(memory_format=torch.contiguous_format)
    return x


def run(
    x: torch.Tensor,
    weight: torch.Tensor,
    warps: int = 16,
    blocks: int = 1,
    kib: int = 228,
    split: int = 1,
    slices: int = 4,
) -> torch.Tensor:
    suits = len(x) <= MOST_TOKENS and x.shape[1] % 8 == 0
    if not (x.itemsize == 2 and x.numel() and weight.numel() and (suits or slices)):
        return F.linear(x, weight)
    x, weight = aligned(x), aligned(weight.contiguous())
    y = x.new_empty(len(x), len(weight))
    sizes = (*x.shape, len(weight), x.stride(0))
    native.linear(x, weight, y, *sizes, x.dtype, warps, blocks, kib, split, slices)
    return y
