"""With few tokens, reading the weights limits this product, so that must not wait for quantizing.

A small kernel quantizes each token once and starts the weights on their way to L2. The product
begins beside it, and waits only when half of its stages are under way.
"""

from typing import Any

import torch

# thin_product.h explains the keys. `preview` is the KiB for each SM that the quantizer prefetches.
# 224 KiB leave room on one of Hopper's SMs for a block of the quantizer.
CONFIGS = [
    {"warps": warps, "blocks": blocks, "kib": kib, "split": split, "preview": preview}
    for warps, blocks, kib, split, preview in (
        (16, 1, 224, 1, 0),
        (16, 1, 224, 1, 24),
        (16, 1, 224, 1, 48),
        (16, 1, 224, 1, 96),
        (16, 1, 164, 1, 48),
        (8, 1, 164, 1, 48),
        (16, 1, 224, 2, 0),
        (16, 1, 224, 2, 48),
        (8, 2, 224, 1, 0),
        (8, 2, 224, 1, 48),
        (8, 2, 224, 2, 48),
        (8, 2, 224, 4, 48),
        (8, 4, 224, 1, 48),
    )
]
MOST_TOKENS = 128  # with more, the fp8 tensor cores' higher rate outweighs the reference's launches

SOURCE = r"""
#include <cuda_fp8.h>
#include <thin_product.h>

constexpr int THREADS = 512;

// Every e4m3 value is an fp16 value, and Hopper has fp8 only in wgmma, so the product is in fp16.
__device__ unsigned widened(unsigned short two) {
  const __half2_raw pair = __nv_cvt_fp8x2_to_halfraw2(two, __NV_E4M3);
  return pair.x | (unsigned)pair.y << 16;
}

template <class T> struct Fp8 : Dense<__half> {
  using Y = T;
  static constexpr int BITS = 8;
  static constexpr bool SCALED = true, FOLLOWS = true;
  __device__ unsigned pair(unsigned word, int i) const { return widened(word >> 16 * i); }
  __device__ static float finish(float sum, const void* row_scale, const float* token_scale) {
    return sum * *token_scale * *(const float*)row_scale;
  }
};

template <class T> struct alignas(PACK) Eight { T values[8]; };

// A block for each token, and further ones that only prefetch.
template <class T> __global__ void __launch_bounds__(THREADS)
quantize(const Eight<T>* x, uint4* quantized, float* scales, int tokens, int packs, int64_t stride,
         Preview next) {
  ptx::start_next_kernel();
  const int token = blockIdx.x;
  if (token >= tokens) return next.fetch(token - tokens, gridDim.x - tokens, threadIdx.x, THREADS);
  x += token * stride, quantized += (int64_t)token * packs;

  // Magnitudes are compared by their bits, so that NaN wins, as it does in torch.
  __shared__ unsigned tops[THREADS / 32];
  unsigned top = __float_as_uint(1e-12f);
#pragma unroll 2
  for (int i = threadIdx.x; i < packs; i += THREADS) {
    const Eight<T> pack = x[i];
    for (T value : pack.values) top = max(top, __float_as_uint(value) & 0x7fffffff);
  }
  top = __reduce_max_sync(~0u, top);
  if (threadIdx.x % 32 == 0) tops[threadIdx.x / 32] = top;
  __syncthreads();
  top = __reduce_max_sync(~0u, tops[threadIdx.x % (THREADS / 32)]);

  // torch divides by a number through its reciprocal, and by a tensor truly. Ties depend on both.
  const float scale = __uint_as_float(top) * (1.0f / 448);
  if (threadIdx.x == 0) scales[token] = scale;
#pragma unroll 1
  for (int i = threadIdx.x; i < packs; i += THREADS) {
    const Eight<T> pack = x[i];
    auto pair = [&](int at) {
      const float2 two = {float(pack.values[at]) / scale, float(pack.values[at + 1]) / scale};
      return widened(__nv_cvt_float2_to_fp8x2(two, __NV_SATFINITE, __NV_E4M3));
    };
    quantized[i] = {pair(0), pair(2), pair(4), pair(6)};
  }
}

template <class T> void launch_both(const void* x, int64_t x_stride, const Product& p,
                                    const Tuning& tuning, int preview, cudaStream_t stream) {
  const dim3 grid(p.tokens + (preview ? count_sms() : 0));
  const cudaLaunchConfig_t config = {grid, dim3(THREADS), 0, stream};
  allow_overlap(quantize<T>);
  cudaLaunchKernelEx(&config, quantize<T>, (const Eight<T>*)x, (uint4*)p.x, (float*)p.token_scales,
                     (int)p.tokens, (int)p.inputs / 8, x_stride / 8,
                     preview_of(p.weight, p.outputs, p.inputs, preview));
  launch<Fp8<T>>(p, tuning, stream);
}

extern "C" void fp8_linear(const void* x, const void* weight, const void* scale, void* quantized,
                           float* token_scale, void* y, int64_t tokens, int64_t inputs,
                           int64_t outputs, int64_t x_stride, int64_t dtype, int64_t warps,
                           int64_t blocks, int64_t kib, int64_t split, int64_t preview,
                           cudaStream_t stream) {
  Product p = {quantized, weight, y, tokens, inputs, outputs, inputs, scale, sizeof(float)};
  p.token_scales = token_scale;
  auto typed = dtype == 1 ? launch_both<__half> : launch_both<__nv_bfloat16>;
  typed(x, x_stride, p, {warps, blocks, kib, split}, preview, stream);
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
    kib: int = 224,
    split: int = 1,
    preview: int = 0,
) -> torch.Tensor:
    suits = 0 < len(x) <= MOST_TOKENS and weight.numel() and x.shape[1] % 16 == 0
    dtypes = (weight.dtype, scale.dtype)
    if not (suits and x.itemsize == 2 and dtypes == (torch.float8_e4m3fn, torch.float32)):
        token_scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-12) / 448
        quantized = (x.float() / token_scale).to(weight.dtype)
        return torch._scaled_mm(quantized, weight.t(), token_scale, scale[None], out_dtype=x.dtype)
    x, weight, scale = map(aligned, (x, weight.contiguous(), scale))
    quantized = x.new_empty(x.shape, dtype=torch.float16)
    token_scale = scale.new_empty(len(x) + -len(x) % 4)
    y = x.new_empty(len(x), len(weight))
    sizes, tuning = (*x.shape, len(weight), x.stride(0)), (warps, blocks, kib, split, preview)
    native.fp8_linear(x, weight, scale, quantized, token_scale, y, *sizes, x.dtype, *tuning)
    return y
