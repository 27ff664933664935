"""Memory limits softmax, but a row of 131,072 logits does not fit one multiprocessor's registers.

It fits those of a cluster of blocks, which trade their partial sums through shared memory, so the
row is read once. Before Hopper, in fp32, and for rows that fit no cluster, it is read twice.
"""

from typing import Any

import torch

CONFIGS = [
    {"threads": threads, "packs": packs}
    for threads, packs in ((256, 8), (512, 8), (512, 4), (1024, 4), (256, 4), (512, 2))
]

SOURCE = r"""
#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cfloat>
#include <cmath>
#include <cstdint>

constexpr float LOWEST = -FLT_MAX;  // a finite first maximum, or a masked stretch would give NaN
constexpr int MAX_CLUSTER = 16, PORTABLE_CLUSTER = 8;

// The maximum of some logits, and the sum of their exponentials relative to it.
struct Summary { float top, total; };

// Unlike __expf, this spends no instructions on results below 1e-38.
__device__ float fast_exp(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x * 1.44269504f));
  return y;
}

__device__ Summary across_warp(Summary mine) {
  float top = mine.top;
  for (int step = 16; step; step /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, step));
  float total = mine.total * fast_exp(mine.top - top);
  for (int step = 16; step; step /= 2) total += __shfl_xor_sync(~0u, total, step);
  return {top, total};
}

__device__ Summary across_block(Summary mine) {
  __shared__ Summary warps[32];
  const unsigned lane = threadIdx.x % 32;
  mine = across_warp(mine);
  if (lane == 0) warps[threadIdx.x / 32] = mine;
  __syncthreads();
  return across_warp(lane < blockDim.x / 32 ? warps[lane] : Summary{LOWEST, 0});
}

// A 32-bit word holds two 16-bit logits, and one instruction converts or compares both.
template <class T> struct Word;
template <> struct Word<__nv_bfloat16> {
  using Pair = __nv_bfloat162;
  static constexpr unsigned MASKED = 0xff80ff80;
  __device__ static float2 unpack(unsigned w) {
    return {__uint_as_float(w << 16), __uint_as_float(w & 0xffff0000)};
  }
  __device__ static Pair pack(float a, float b) { return __floats2bfloat162_rn(a, b); }
};
template <> struct Word<__half> {
  using Pair = __half2;
  static constexpr unsigned MASKED = 0xfc00fc00;
  __device__ static float2 unpack(unsigned w) { return __half22float2((Pair&)w); }
  __device__ static Pair pack(float a, float b) { return __floats2half2_rn(a, b); }
};

// A pack is 16 bytes, the widest load there is. The row stays packed, which halves its registers,
// and the exponentials are computed twice instead. A RAGGED row begins and ends within packs, and
// its first threads each take one of the logits that lie outside its whole packs.
template <class T, int PACKS, bool RAGGED>
__global__ void __launch_bounds__(1024)
read_once(const uint4* x, uint4* y, int row_packs, unsigned identity, int columns) {
#if __CUDA_ARCH__ >= 900
  __shared__ Summary blocks[MAX_CLUSTER];
  auto cluster = cooperative_groups::this_cluster();
  cluster.barrier_arrive();  // a block's shared memory may be written only once that block runs
  const unsigned rank = cluster.block_rank(), size = cluster.num_blocks(), lane = threadIdx.x % 32;
  int64_t start = (int64_t)(blockIdx.x / size) * row_packs;
  const int first = rank * blockDim.x * PACKS + threadIdx.x;
  int64_t loose_at = -1;
  if constexpr (RAGGED) {
    const int64_t begin = (int64_t)(blockIdx.x / size) * columns;
    const int head = -begin & 7;
    start = (begin + head) / 8, row_packs = (columns - head) / 8;
    const int column = first < head ? first : first + 8 * row_packs;
    if (column < columns) loose_at = begin + column;
  }
  const T loose = loose_at < 0 ? T(-INFINITY) : ((const T*)x)[loose_at];

  using W = Word<T>;
  using Pair = typename W::Pair;
  unsigned words[4 * PACKS];
#pragma unroll
  for (int k = 0; k < PACKS; k++) {
    const int at = first + k * blockDim.x;
    uint4 pack = {W::MASKED, W::MASKED, W::MASKED, W::MASKED};
    if (at < row_packs) pack = __ldcs(x + start + at);
    words[4 * k] = pack.x, words[4 * k + 1] = pack.y;
    words[4 * k + 2] = pack.z, words[4 * k + 3] = pack.w;
  }
  Pair tops = (Pair&)words[0];
#pragma unroll
  for (int i = 1; i < 4 * PACKS; i++) tops = __hmax2(tops, (Pair&)words[i]);
  Summary mine = {fmaxf(fmaxf(tops.x, tops.y), LOWEST), 0};
  if constexpr (RAGGED) {
    mine.top = fmaxf(mine.top, loose);
    mine.total = fast_exp(float(loose) - mine.top);
  }
#pragma unroll
  for (int i = 0; i < 4 * PACKS; i++) {
    const float2 pair = W::unpack(words[i]);
    mine.total += fast_exp(pair.x - mine.top) + fast_exp(pair.y - mine.top);
  }
  mine = across_block(mine);
  cluster.barrier_wait();
  if (threadIdx.x < size) cluster.map_shared_rank(blocks, threadIdx.x)[rank] = mine;
  cluster.sync();
  const Summary row = across_warp(lane < size ? blocks[lane] : Summary{LOWEST, 0});

  const float scale = 1 / row.total;
  if (loose_at >= 0) ((T*)y)[loose_at] = T(fast_exp(float(loose) - row.top) * scale);
  auto scaled = [&](unsigned word) {
    // A shuffle with itself, or the compiler would keep the unpacked pair from the first pass.
    const float2 pair = W::unpack(__byte_perm(word, word, identity));
    Pair result = W::pack(fast_exp(pair.x - row.top) * scale, fast_exp(pair.y - row.top) * scale);
    return (unsigned&)result;
  };
#pragma unroll
  for (int k = 0; k < PACKS; k++) {
    const unsigned* w = words + 4 * k;
    const uint4 pack = {scaled(w[0]), scaled(w[1]), scaled(w[2]), scaled(w[3])};
    if (first + k * blockDim.x < row_packs) y[start + first + k * blockDim.x] = pack;
  }
#endif
}

template <class T>
__global__ void __launch_bounds__(1024) read_twice(const T* x, T* y, int64_t columns) {
  x += blockIdx.x * columns, y += blockIdx.x * columns;
  Summary mine = {LOWEST, 0};
#pragma unroll 8
  for (int64_t i = threadIdx.x; i < columns; i += blockDim.x) {
    const float value = x[i], top = fmaxf(mine.top, value);
    mine = {top, mine.total * fast_exp(mine.top - top) + fast_exp(value - top)};
  }
  const Summary row = across_block(mine);
  const float scale = 1 / row.total;
#pragma unroll 8
  for (int64_t i = threadIdx.x; i < columns; i += blockDim.x)
    y[i] = T(fast_exp(float(x[i]) - row.top) * scale);
}

// Returns false if the row needs more such blocks than a cluster of this GPU can have.
template <class T, bool RAGGED> bool launch_cluster(const void* x, void* y, int64_t rows,
                                                    int64_t columns, int threads, int packs,
                                                    cudaStream_t stream) {
  const int64_t row_packs = columns / 8, size = (row_packs - 1) / (threads * packs) + 1;
  if (size > MAX_CLUSTER) return false;
  auto kernel = packs == 8 ? read_once<T, 8, RAGGED>
              : packs == 4 ? read_once<T, 4, RAGGED> : read_once<T, 2, RAGGED>;
  cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {(unsigned)size, 1, 1};
  cudaLaunchConfig_t config = {dim3(rows * size), dim3(threads), 0, stream, &cluster, 1};
  if (size > PORTABLE_CLUSTER) {
    int resident = 0;
    cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
    cudaOccupancyMaxActiveClusters(&resident, kernel, &config);
    if (cudaGetLastError() != cudaSuccess || resident == 0) return false;
  }
  cudaLaunchKernelEx(&config, kernel, (const uint4*)x, (uint4*)y, (int)row_packs, 0x3210,
                     (int)columns);
  return true;
}

template <class T> void launch(const void* x, void* y, int64_t rows, int64_t columns,
                               int threads, int packs, cudaStream_t stream) {
  if constexpr (sizeof(T) == 2) {
    int device, has_clusters;
    cudaGetDevice(&device);
    cudaDeviceGetAttribute(&has_clusters, cudaDevAttrClusterLaunch, device);
    auto launched = columns % 8 ? launch_cluster<T, true> : launch_cluster<T, false>;
    // Larger blocks than were asked for still spread a row over many multiprocessors.
    for (; has_clusters && threads <= 1024; (packs < 8 ? packs : threads) *= 2)
      if (launched(x, y, rows, columns, threads, packs, stream)) return;
  }
  read_twice<<<rows, columns > 8192 ? 1024 : 256, 0, stream>>>((const T*)x, (T*)y, columns);
}

extern "C" void softmax(const void* x, void* y, int64_t rows, int64_t columns, int64_t dtype,
                        int64_t threads, int64_t packs, cudaStream_t stream) {
  auto typed = dtype == 0 ? launch<float> : dtype == 1 ? launch<__half> : launch<__nv_bfloat16>;
  typed(x, y, rows, columns, threads, packs, stream);
}
"""

native: Any


def build(toolchain: Any) -> None:
    global native
    native = toolchain.cuda(SOURCE)


def run(x: torch.Tensor, threads: int = 256, packs: int = 8) -> torch.Tensor:
    y = torch.empty_like(x)
    native.softmax(x, y, *x.shape, x.dtype, threads, packs)
    return y
