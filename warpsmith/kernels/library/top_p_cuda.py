"""Memory limits top-p over many rows and latency over one, once histograms replace the sort.

A cluster of blocks holds a row in registers and narrows a list of undecided logits, a thousandfold
each round, until only the cutoff is left. A row that fits no cluster is read three times instead.
"""

from typing import Any

import torch

# Up to `blocks` blocks share a row. Each thread holds `items` logits, or streams them if that is 0.
CONFIGS = [
    {"blocks": blocks, "items": items, "prefetch": prefetch, "zeros_first": zeros_first}
    for blocks, items, prefetch, zeros_first in (
        (8, 32, False, False),
        (16, 8, False, False),
        (16, 16, False, False),
        (16, 16, False, True),
        (16, 32, False, False),
        (16, 32, True, True),
        (8, 32, True, False),
        (16, 64, False, False),
        (16, 64, True, False),
        (16, 64, True, True),
        (7, 64, True, False),
        (6, 96, False, False),
        (6, 96, True, False),
        (6, 96, True, True),
        (3, 96, True, True),
        (2, 0, False, False),
    )
]

SOURCE = r"""
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdint>

constexpr int MAX_CLUSTER = 16;
constexpr int BINS = 32 * 32;  // a warp picks one of 32 groups, and then one of its 32 bins
constexpr int BATCH = 4;  // logits that a thread works on at once, to hide their latencies
constexpr float WHOLE = 0x1p31f;  // a row's mass in fixed point, where atomic sums are repeatable
constexpr float TIE = 0x1p-60f;  // logits this close have the same probability even in fp64

#if __CUDA_ARCH__ >= 900
__device__ unsigned address_of(const void* shared) { return __cvta_generic_to_shared(shared); }

__device__ void prepare_barrier(uint64_t* barrier) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;"
               :: "r"(address_of(barrier)) : "memory");
}
__device__ void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
__device__ void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// Stores to another block and counts the bytes on its barrier. Unlike a plain store and a cluster
// barrier, this needs no fence, which would wait behind the traffic to global memory.
__device__ void send(int block, uint4* slot, uint4 quad, uint64_t* barrier) {
  asm volatile("{ .reg .b32 slot, barrier;"
               "  mapa.shared::cluster.u32 slot, %1, %0; mapa.shared::cluster.u32 barrier, %2, %0;"
               "  st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
               "      [slot], {%3, %4, %5, %6}, [barrier]; }"
               :: "r"(block), "r"(address_of(slot)), "r"(address_of(barrier)),
                  "r"(quad.x), "r"(quad.y), "r"(quad.z), "r"(quad.w) : "memory");
}
__device__ void expect_bytes(uint64_t* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :: "r"(address_of(barrier)), "r"(bytes) : "memory");
}
__device__ bool has_arrived(uint64_t* barrier, int parity) {
  int done;
  asm volatile("{ .reg .pred done; mbarrier.try_wait.parity.shared::cta.b64 done, [%1], %2;"
               "  selp.b32 %0, 1, 0, done; }"
               : "=r"(done) : "r"(address_of(barrier)), "r"(parity) : "memory");
  return done;
}
__device__ void prefetch(const float* from, int count) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
               :: "l"(__cvta_generic_to_global(from)), "r"(4 * count) : "memory");
}
#endif

// Unlike __expf, this spends no instructions on results below 1e-38.
__device__ float fast_exp(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x * 1.44269504f));
  return y;
}

__device__ unsigned lane() { return threadIdx.x % 32; }

// Hides where a value came from, so that the compiler neither recomputes it at each use nor
// spends registers on what it derived from it before.
__device__ int opaque(int value) { return __shfl_sync(~0u, value, lane()); }

// A warp reduces integers in one instruction, and these flipped bits sort as the floats do.
__device__ float warp_max(float x) {
  auto flip = [](int bits) { return bits ^ (bits >> 31 & 0x7fffffff); };
  return __int_as_float(flip(__reduce_max_sync(~0u, flip(__float_as_int(x)))));
}

// The range of some logits, and a sum of exponentials.
struct alignas(16) Summary { float high, low, mass; };

// Finite, or a masked stretch would give infinity minus infinity.
__device__ Summary nothing() { return {-FLT_MAX, FLT_MAX, 0}; }

// With RESCALE each mass is relative to its own `high`. Without, all have the same reference.
template <bool RESCALE> __device__ Summary across_warp(Summary mine) {
  Summary all = {warp_max(mine.high), RESCALE ? 0 : -warp_max(-mine.low), mine.mass};
  // Fused into the sum, this product would leave the lanes with different totals.
  if (RESCALE) all.mass = __fmul_rn(all.mass, fast_exp(mine.high - all.high));
  for (int step = 16; step; step /= 2) all.mass += __shfl_xor_sync(~0u, all.mass, step);
  return all;
}

// A bin, and the mass that the nucleus still lacks when it gets there.
struct Choice { unsigned bin, wanted; };

// Each lane brings a bin's mass. Rounding may ask for a little more than there is.
__device__ Choice first_to_reach(unsigned wanted, unsigned mass) {
  unsigned through = mass;
  for (int step = 1; step < 32; step *= 2) {
    const unsigned earlier = __shfl_up_sync(~0u, through, step);
    if (lane() >= step) through += earlier;
  }
  wanted = min(wanted, __shfl_sync(~0u, through, 31));
  const unsigned bin = __popc(__ballot_sync(~0u, through < wanted));
  return {bin, wanted - __shfl_sync(~0u, through - mass, bin)};
}

struct Shared {
  uint4 bins[(BINS + 32) / 4];  // and a spare for each lane, which is cheaper than a branch
  uint4 inboxes[2][MAX_CLUSTER * 8];  // two, since a block can be one exchange ahead of another
  uint64_t barriers[2];
  Summary warps[32], summary;
  Choice choice;
};

// The blocks that share a row. The first warp of each speaks for it, and all decide alike.
struct Team {
  Shared& shared;
  const unsigned size, rank, warp;
  unsigned exchanges = 0;

  // Nothing may be sent to a block before it is ready, which `wait_for_all` waits for.
  __device__ void get_ready() {
    clear_bins();
#if __CUDA_ARCH__ >= 900
    if (size == 1) return;
    for (int i = 8 * size + threadIdx.x; i < 8 * MAX_CLUSTER; i += blockDim.x)
      shared.inboxes[0][i] = shared.inboxes[1][i] = {};  // absent blocks count as zeros
    if (threadIdx.x == 0) prepare_barrier(shared.barriers), prepare_barrier(shared.barriers + 1);
    cluster_arrive();
#endif
  }

  __device__ void wait_for_all() {
#if __CUDA_ARCH__ >= 900
    if (size > 1) cluster_wait();
#endif
  }

  __device__ void clear_bins() {
    for (int i = threadIdx.x; i < BINS / 4; i += blockDim.x) shared.bins[i] = {};
  }

#if __CUDA_ARCH__ >= 900
  // Lane i brings the block's quad i % QUADS, and gets those of all blocks, in order.
  template <int QUADS> __device__ const uint4* exchange(uint4 quad) {
    uint4* inbox = shared.inboxes[exchanges % 2];
    uint64_t* barrier = shared.barriers + exchanges % 2;
    if (lane() == 0) expect_bytes(barrier, size * QUADS * sizeof quad);
#pragma unroll
    for (int first = 0; first < MAX_CLUSTER; first += 32 / QUADS) {
      const int block = first + lane() / QUADS;
      if (block < size) send(block, inbox + rank * QUADS + lane() % QUADS, quad, barrier);
    }
    while (!has_arrived(barrier, exchanges / 2 % 2)) {}
    exchanges++;
    return inbox;
  }
#endif

  __device__ unsigned sum_over_blocks(unsigned word) {
#if __CUDA_ARCH__ >= 900
    if (size > 1) {
      auto from = [&](int i) { return __shfl_sync(~0u, word, lane() % 8 * 4 + i); };
      auto words = (const unsigned*)exchange<8>({from(0), from(1), from(2), from(3)});
      word = 0;
#pragma unroll
      for (int block = 0; block < MAX_CLUSTER; block++) word += words[32 * block + lane()];
    }
#endif
    return word;
  }

  template <bool RESCALE> __device__ Summary summarize(Summary mine) {
    mine = across_warp<RESCALE>(mine);
    if (lane() == 0) shared.warps[warp] = mine;
    __syncthreads();
    if (warp == 0) {
      mine = across_warp<RESCALE>(lane() < blockDim.x / 32 ? shared.warps[lane()] : nothing());
#if __CUDA_ARCH__ >= 900
      if (size > 1) {
        auto blocks = (const Summary*)exchange<1>(
            {__float_as_uint(mine.high), __float_as_uint(mine.low), __float_as_uint(mine.mass)});
        mine = across_warp<RESCALE>(lane() < size ? blocks[lane()] : nothing());
      }
#endif
      if (lane() == 0) shared.summary = mine;
    }
    __syncthreads();
    return shared.summary;
  }

  // Two exchanges of 32 sums each find the bin, so that whole histograms need not travel.
  __device__ Choice choose(unsigned wanted) {
    __syncthreads();
    if (warp == 0) {
      unsigned mass = 0;
#pragma unroll
      for (int i = 0; i < 8; i++) {  // permuted, so that neighbours read different banks
        const uint4 quad = shared.bins[(8 * lane() + lane() % 8) ^ i];
        mass += quad.x + quad.y + quad.z + quad.w;
      }
      const Choice group = first_to_reach(wanted, sum_over_blocks(mass));
      mass = ((unsigned*)shared.bins)[32 * group.bin + lane()];
      const Choice within = first_to_reach(group.wanted, sum_over_blocks(mass));
      if (lane() == 0) shared.choice = {32 * group.bin + within.bin, within.wanted};
    }
    __syncthreads();
    return shared.choice;
  }
};

// A thread's undecided logits. Those of a warp interleave, so that each lane has its own bank.
template <bool HELD> struct List {
  static constexpr int STEP = 32 * sizeof(float);
  char* global;
  int begin, end = begin;  // addresses in shared memory if HELD, and otherwise bytes from `global`

  __device__ float& slot(int at) const {
    return *(float*)(HELD ? __cvta_shared_to_generic(at) : global + at);
  }
  __device__ void append(float x) { slot(end) = x, end += STEP; }

  // A batch is padded with minus infinity. It is read first, so `visit` may overwrite its slots.
  template <class Visit> __device__ void for_each(Visit visit) const {
#pragma unroll 1
    for (int at = begin; at < end; at += BATCH * STEP) {
      float batch[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; i++)
        batch[i] = i * STEP < end - at ? (&slot(at))[32 * i] : -INFINITY;
#pragma unroll
      for (float x : batch) visit(x);
    }
  }
};

// Returns the nucleus: its lowest logit and its mass. `list` holds all that are at least `low`.
template <bool HELD>
__device__ Summary find_nucleus(Team& team, List<HELD> list, Summary row, float low, float p) {
  const float unit = __fdividef(WHOLE, row.mass);
  // Threads round up from different fractions, or the errors of many equal logits would add up.
  const float dither = ((team.rank * blockDim.x + threadIdx.x) * 0x9e3779b9u >> 8) * 0x1p-24f;
  Choice choice = {0, max(1u, __float2uint_ru(p * WHOLE))};
  Summary rest = {row.high, low};
  float decided = 0;  // the mass of this thread's logits above the undecided ones
  do {
    // Bins divide logits, since exponentials would merge close ones. Adding 2^23 rounds to a bin,
    // and leaves padding far beyond the last. The ends get different bins, so each round gains.
    const float scale = __fdividef(BINS - 1, fmaxf(rest.high - rest.low, TIE));
    auto bin_of = [&](float x) {
      return __float_as_uint(fmaf(rest.high - x, scale, 0x1p23f)) - __float_as_uint(0x1p23f);
    };
    list.for_each([&](float x) {
      const unsigned mass = __float2uint_rz(fmaf(fast_exp(x - row.high), unit, dither));
      atomicAdd((unsigned*)team.shared.bins + min(bin_of(x), BINS + lane()), mass);
    });
    choice = team.choose(choice.wanted);
    team.clear_bins();

    Summary mine = nothing();
    List<HELD> shorter = {list.global, list.begin};
    list.for_each([&](float x) {
      const float mass = fast_exp(x - row.high);
      if (bin_of(x) < choice.bin) decided += mass;
      if (bin_of(x) == choice.bin) {
        mine = {fmaxf(mine.high, x), fminf(mine.low, x), mine.mass + mass};
        shorter.append(x);
      }
    });
    list = shorter;
    mine.mass += decided;
    rest = team.summarize<false>(mine);
  } while (rest.high - rest.low > TIE);
  return rest;
}

// Registers are dealt in eights to warps, and a thread needs about 32 besides its logits.
constexpr int max_threads(int items) { return std::min(1024, 65536 / (items + 32) / 128 * 128); }

template <int WIDTH> struct alignas(4 * WIDTH) Pack { float x[WIDTH]; };

// A warp takes `chunks` runs of 32 * ITEMS logits. If they are HELD there is one, and the lists are
// in shared memory. If not, a thread's list borrows its own places in the output.
// `ahead` is the number of rows that the GPU takes at once, or 0 to prefetch nothing.
template <int ITEMS, int WIDTH, bool HELD>
__global__ void __launch_bounds__(max_threads(ITEMS), 1)
nucleus(const float* logits, const float* ps, float* probs, int vocab, int chunks, int ahead,
        bool zeros_first) {
  __shared__ Shared shared;
  extern __shared__ float lists[];
  // The shuffle tells the compiler that a branch on the warp's number cannot split the warp.
  Team team = {shared, gridDim.y, blockIdx.y, __shfl_sync(~0u, threadIdx.x / 32, 0)};
  constexpr int CHUNK = 32 * ITEMS;
  const int span = HELD ? CHUNK : chunks * CHUNK;
  const int first = (team.rank * (blockDim.x / 32) + team.warp) * span + lane() * WIDTH;
  const int left = vocab - first;
  logits += (int64_t)blockIdx.x * vocab + first, probs += (int64_t)blockIdx.x * vocab + first;

  float x[ITEMS];
  auto load = [&](int start) {
#pragma unroll
    for (int i = 0; i < ITEMS; i += WIDTH) {
      Pack<WIDTH> pack;
      for (float& value : pack.x) value = -INFINITY;
      if (32 * i < left - start) pack = *(const Pack<WIDTH>*)(logits + start + 32 * i);
      for (int k = 0; k < WIDTH; k++) x[i + k] = pack.x[k];
    }
  };
  if (HELD) load(0);
  const float p = ps[blockIdx.x];
  team.get_ready();
  if (HELD && zeros_first) {  // most of the output is zero, and can leave while the row arrives
#pragma unroll
    for (int i = 0, room = opaque(left); i < ITEMS; i += WIDTH)
      if (32 * i < room) *(Pack<WIDTH>*)(probs + 32 * i) = {};
  }

  Summary mine = nothing();
  for (int start = 0; start < span; start += CHUNK) {
    if (!HELD) load(start);
    float high = mine.high, sums[BATCH] = {};
#pragma unroll
    for (int i = 0; i < ITEMS; i++) high = fmaxf(high, x[i]);
#pragma unroll
    for (int i = 0; i < ITEMS; i++) sums[i % BATCH] += fast_exp(x[i] - high);
    for (int i = 1; i < BATCH; i++) sums[0] += sums[i];
    mine.mass = mine.mass * fast_exp(mine.high - high) + sums[0];
    mine.high = high;
  }
#if __CUDA_ARCH__ >= 900
  // Memory would idle during the search, so it fetches the row that will take this one's place.
  if (WIDTH == 4 && ahead && lane() == 0 && left > 0 && blockIdx.x + ahead < gridDim.x)
    prefetch(logits + (int64_t)ahead * vocab, min(left, CHUNK));
#endif
  team.wait_for_all();
  const Summary row = team.summarize<true>(mine);

  Summary kept = {row.high, -INFINITY, row.mass};
  if (p < 1 && row.mass > 0) {  // a row without a distribution gives NaN, as softmax does
    // Tokens with a probability under (1 - p) / vocab cannot hold 1 - p between them.
    const float low = row.high + fminf(__logf(__fdividef((1 - p) * row.mass, vocab)), 0);
    const int column = __cvta_generic_to_shared(lists + team.warp * CHUNK + lane());
    List<HELD> list = {(char*)probs, HELD ? opaque(column) : 0};
    for (int start = 0; start < span; start += CHUNK) {
      if (!HELD) load(start);
#pragma unroll
      for (int i = 0; i < ITEMS; i++)
        if (x[i] >= low) list.append(x[i]);
    }
    kept = find_nucleus(team, list, row, low, p);
  }

  const float scale = __fdividef(1, kept.mass);
  const int room = opaque(left);
  for (int start = 0; start < span; start += CHUNK) {
    if (!HELD) load(start);
#pragma unroll
    for (int i = 0; i < ITEMS; i += WIDTH) {
      Pack<WIDTH> pack;
      unsigned must_store = !(HELD && zeros_first);
      for (int k = 0; k < WIDTH; k++) {
        pack.x[k] = (x[i + k] >= kept.low ? fast_exp(x[i + k] - row.high) : 0) * scale;
        must_store |= __float_as_uint(pack.x[k]);
      }
      if (must_store && 32 * i < room - start) *(Pack<WIDTH>*)(probs + start + 32 * i) = pack;
    }
  }
}

int attribute(cudaDeviceAttr which) {
  int device, value;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&value, which, device);
  return value;
}

int divide_up(int a, int b) { return (a - 1) / b + 1; }

struct Call {
  const float *logits, *p;
  float* probs;
  int rows, vocab;
  bool prefetch, zeros_first;
  cudaStream_t stream;

  // Returns false if the row does not fit that many blocks, or this GPU has no room for them.
  template <int ITEMS, bool HELD = true> bool launch(int blocks) const {
    constexpr int MIN_WARPS = 4;  // one for each scheduler, before another block is worth asking
    const int runs = divide_up(vocab, 32 * ITEMS);
    if (!attribute(cudaDevAttrClusterLaunch)) blocks = 1;
    const int size = std::min({blocks, MAX_CLUSTER, divide_up(runs, MIN_WARPS)});
    const int chunks = divide_up(runs, size * max_threads(ITEMS) / 32);
    const int threads = 32 * divide_up(runs, size * chunks);
    const size_t bytes = HELD ? threads * ITEMS * sizeof(float) : 0;

    auto kernel = nucleus<ITEMS, 1, HELD>;
    if constexpr (HELD)
      if (vocab % 4 == 0 && (uintptr_t)logits % 16 == 0) kernel = nucleus<ITEMS, 4, HELD>;
    cudaFuncAttributes built;
    cudaFuncGetAttributes(&built, kernel);
    const size_t room = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) - built.sharedSizeBytes;
    if (HELD && (chunks > 1 || bytes > room)) return false;
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, room);

    cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
    cluster.val.clusterDim = {1, (unsigned)size, 1};
    cudaLaunchConfig_t config = {dim3(rows, size), dim3(threads), bytes, stream, &cluster};
    int resident = 0;
    if (size > 1) {
      config.numAttrs = 1;
      if (size > 8) cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
      cudaOccupancyMaxActiveClusters(&resident, kernel, &config);
      if (cudaGetLastError() != cudaSuccess || resident == 0) return false;
    }
    cudaLaunchKernelEx(&config, kernel, logits, p, probs, vocab, chunks, prefetch ? resident : 0,
                       zeros_first);
    return true;
  }
};

extern "C" void top_p(const float* logits, const float* p, float* probs, int64_t rows,
                      int64_t vocab, int64_t blocks, int64_t items, int64_t prefetch,
                      int64_t zeros_first, cudaStream_t stream) {
  const Call call = {logits, p, probs, (int)rows, (int)vocab, !!prefetch, !!zeros_first, stream};
  const bool as_asked = items == 0    ? call.launch<16, false>(blocks)
                        : items == 8  ? call.launch<8>(blocks)
                        : items == 16 ? call.launch<16>(blocks)
                        : items == 32 ? call.launch<32>(blocks)
                        : items == 64 ? call.launch<64>(blocks)
                                      : call.launch<96>(blocks);
  // Not every GPU has clusters of 16, and the last way needs nothing at all.
  if (as_asked || call.launch<32>(16) || call.launch<32>(8) || call.launch<16, false>(8)) return;
  call.launch<16, false>(1);
}
"""

native: Any


def build(toolchain: Any) -> None:
    global native
    native = toolchain.cuda(SOURCE)


def run(
    logits: torch.Tensor,
    p: torch.Tensor,
    blocks: int = 8,
    items: int = 32,
    prefetch: bool = False,
    zeros_first: bool = False,
) -> torch.Tensor:
    logits, p = logits.float(), p.float()
    probs = logits.new_empty(logits.shape)
    native.top_p(logits, p, probs, *logits.shape, blocks, items, prefetch, zeros_first)
    return probs
