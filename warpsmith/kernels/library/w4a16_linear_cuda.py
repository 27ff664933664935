"""With few tokens, reading the weights limits this product, if unpacking them keeps pace.

Ten instructions widen eight weights exactly and in their order, so x needs no shuffling. The 128
weights that share a scale are one warp's slice of a stage, and the scale multiplies their fp32 sum.
"""

from typing import Any

import torch
import torch.nn.functional as F

# thin_product.h explains the keys.
CONFIGS = [
    {"warps": warps, "blocks": blocks, "kib": kib, "split": split}
    for warps, blocks, kib, split in (
        (16, 1, 228, 1),
        (16, 1, 164, 1),
        (16, 1, 132, 1),
        (16, 1, 100, 1),
        (8, 1, 164, 1),
        (8, 1, 72, 1),
        (16, 1, 228, 2),
        (16, 1, 132, 2),
        (8, 2, 228, 1),
        (8, 2, 132, 1),
        (8, 2, 228, 2),
        (8, 2, 132, 2),
        (4, 4, 132, 1),
        (4, 4, 228, 4),
    )
]
MOST_TOKENS = 512  # with more, unpacking once in memory pays for a product that reuses weights
MOST_INPUTS = 65536  # the scales of a block's rows must fit its shared memory

SOURCE = r"""
#include <thin_product.h>

template <class T> struct Int4 : Dense<T> {
  static constexpr int BITS = 4;
  static constexpr bool SCALED = true, SCALES_SLICES = true;
  Centering<T, BITS, 4> centered;

  __device__ unsigned pair(unsigned word, int i) const {
    // Byte i of the low nibbles and of the high ones, each under a low byte's sign, which is zero.
    const unsigned low = word & 0x0f0f0f0f, high = word & 0xf0f0f0f0;
    return centered(ptx::permute(low, high, 0x8480 + 0x0101 * i));
  }
  __device__ static float finish(float sum, const void*, const float*) {
    return sum * INTEGER_UNIT;
  }
};

extern "C" void w4a16_linear(const void* x, const void* packed, const void* scale, void* y,
                             int64_t tokens, int64_t inputs, int64_t outputs, int64_t x_stride,
                             int64_t dtype, int64_t warps, int64_t blocks, int64_t kib,
                             int64_t split, cudaStream_t stream) {
  const int scale_bytes = inputs / 128 * sizeof(__half);
  auto typed = dtype == 1 ? launch<Int4<__half>> : launch<Int4<__nv_bfloat16>>;
  typed({x, packed, y, tokens, inputs, outputs, x_stride, scale, scale_bytes},
        {warps, blocks, kib, split}, stream);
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
    packed: torch.Tensor,
    scale: torch.Tensor,
    warps: int = 16,
    blocks: int = 1,
    kib: int = 228,
    split: int = 1,
) -> torch.Tensor:
    suits = 0 < len(x) <= MOST_TOKENS and packed.numel() and x.shape[1] <= MOST_INPUTS
    if not (suits and x.shape[1] % 128 == 0 and x.itemsize == 2 and scale.dtype == x.dtype):
        weight = torch.stack((packed & 15, packed >> 4), -1).to(x.dtype) - 8
        return F.linear(x, (weight.view(*scale.shape, 128) * scale[..., None]).flatten(1))
    x, packed, scale = map(aligned, (x, packed.contiguous(), scale.flatten()))
    y = x.new_empty(len(x), len(packed))
    sizes = (*x.shape, len(packed), x.stride(0))
    native.w4a16_linear(x, packed, scale, y, *sizes, x.dtype, warps, blocks, kib, split)
    return y
