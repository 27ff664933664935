"""With few tokens, reading the weights limits this product, so each SM streams an equal share.

Five instructions widen four weights exactly, on their way into the tensor cores, and a row's scale
is applied once, to its sum.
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
        (16, 1, 114, 1),
        (8, 1, 132, 1),
        (16, 1, 228, 2),
        (16, 1, 132, 2),
        (8, 2, 228, 1),
        (8, 2, 132, 1),
        (8, 2, 228, 2),
        (8, 2, 228, 4),
        (16, 2, 228, 1),
        (8, 4, 228, 1),
        (4, 4, 132, 1),
        (4, 4, 228, 1),
    )
]
MOST_TOKENS = 256  # four passes over the weights move fewer bytes than widening them in memory

SOURCE = r"""
#include <thin_product.h>

template <class T> struct Int8 : Dense<T> {
  static constexpr int BITS = 8;
  static constexpr bool SCALED = true;
  Centering<T, BITS> centered;

  __device__ unsigned pair(unsigned word, int i) const {
    return centered(ptx::permute(word ^ 0x80808080, 0, i ? 0x4342 : 0x4140));
  }
  __device__ static float finish(float sum, const void* row_scale, const float*) {
    return sum * INTEGER_UNIT * float(*(const T*)row_scale);
  }
};

extern "C" void w8a16_linear(const void* x, const void* weight, const void* scale, void* y,
                             int64_t tokens, int64_t inputs, int64_t outputs, int64_t x_stride,
                             int64_t dtype, int64_t warps, int64_t blocks, int64_t kib,
                             int64_t split, cudaStream_t stream) {
  auto typed = dtype == 1 ? launch<Int8<__half>> : launch<Int8<__nv_bfloat16>>;
  typed({x, weight, y, tokens, inputs, outputs, x_stride, scale, sizeof(__half)},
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
    weight: torch.Tensor,
    scale: torch.Tensor,
    warps: int = 16,
    blocks: int = 1,
    kib: int = 228,
    split: int = 1,
) -> torch.Tensor:
    suits = 0 < len(x) <= MOST_TOKENS and weight.numel() and x.shape[1] % 16 == 0
    if not (suits and x.itemsize == 2 and scale.dtype == x.dtype):
        if x.dtype == scale.dtype == torch.float16:  # where a long row overflows before its scale
            return F.linear(x, weight * scale[:, None])
        return F.linear(x, weight.to(x.dtype)) * scale
    x, weight, scale = map(aligned, (x, weight.contiguous(), scale))
    y = x.new_empty(len(x), len(weight))
    sizes = (*x.shape, len(weight), x.stride(0))
    native.w8a16_linear(x, weight, scale, y, *sizes, x.dtype, warps, blocks, kib, split)
    return y
