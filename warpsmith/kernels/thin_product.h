// y = x @ weight.T for few tokens, in CUDA C++. The weights' bytes set the time, so they are read
// once, as they lie, through a ring of stages in shared memory that keeps many copies in flight.
//
// A block owns some rows of the weights. A warp multiplies a group of 32 of them by a slice of each
// stage, 64 bytes wide, with the weights as mma's 16-row operand. A thread feeds mma from adjacent
// inputs, which permutes K alike on both operands. The slices are summed at the end, and then the
// blocks of a cluster, if they split K. So a sum's order depends on `slices` and `split` alone.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <algorithm>
#include <cstdint>
#include <type_traits>

constexpr int PACK = 16;  // bytes in the widest copy there is
constexpr int LINE = 128;  // bytes in a line of L2, and across the banks of shared memory
constexpr int GROUP_ROWS = 32;  // two mma tiles share each read of the tokens
constexpr int SLICE_PACKS = 4;  // one for each thread of the quad that holds a row
constexpr int TILE_TOKENS = 8;  // mma's narrow side
constexpr int MAX_WARPS = 16, MAX_STAGES = 6;

template <class T> constexpr bool IS_FP16 = std::is_same_v<T, __half>;

namespace ptx {
__device__ inline char* shared_memory() {
  extern __shared__ __align__(128) char bytes[];
  return bytes;
}
__device__ inline unsigned address_of(const void* p) { return __cvta_generic_to_shared(p); }

__device__ inline uint4 load(unsigned from) {
  uint4 pack;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(pack.x), "=r"(pack.y), "=r"(pack.z), "=r"(pack.w) : "r"(from) : "memory");
  return pack;
}

// A pack, or zeros if `bytes` is 0, which reads nothing. DRAM prefers runs of 256 bytes.
__device__ inline void copy(unsigned to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;"
               :: "r"(to), "l"(from), "r"(bytes) : "memory");
}
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> __device__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory");
}

// Unlike __byte_perm, a selector of 8 or more gives the sign of a byte.
__device__ inline unsigned permute(unsigned a, unsigned b, unsigned selectors) {
  unsigned bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(a), "r"(b), "r"(selectors));
  return bytes;
}

template <class T> __device__ unsigned fma_pair(unsigned a, unsigned b, unsigned c) {
  unsigned d;
  if constexpr (IS_FP16<T>) asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
  else asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
  return d;
}

template <class T> __device__ void mma(float (&c)[4], uint4 a, unsigned b0, unsigned b1) {
#define MMA(TYPE)                                                                   \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE ".f32 "       \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"    \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                     \
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))
  if constexpr (IS_FP16<T>) MMA("f16");
  else MMA("bf16");
#undef MMA
}

// Before Hopper there are no clusters, and kernels simply run one after the other.
#if __CUDA_ARCH__ >= 900
#define ON_HOPPER(...) asm volatile(__VA_ARGS__)
#else
#define ON_HOPPER(...)
#endif
__device__ inline void start_next_kernel() { ON_HOPPER("griddepcontrol.launch_dependents;"); }
__device__ inline void wait_for_last_kernel() { ON_HOPPER("griddepcontrol.wait;" ::: "memory"); }
__device__ inline void prefetch(const void* from, int bytes) {
  ON_HOPPER("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(from), "r"(bytes));
}
__device__ inline void sync_cluster() {
  ON_HOPPER("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}
// The same, without waiting for this thread's stores to land.
__device__ inline void meet_cluster() {
  ON_HOPPER("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}
__device__ inline const float* in_block(const float* shared, int rank) {
  ON_HOPPER("mapa.u64 %0, %0, %1;" : "+l"(shared) : "r"(rank));
  return shared;
}
#undef ON_HOPPER
}  // namespace ptx

// An op is a struct like this one, which is the plain product. Others override parts of it.
template <class T> struct Dense {
  using X = T;
  using Y = T;
  static constexpr int BITS = 16;  // of a weight
  static constexpr bool SCALED = false;  // whether rows have scales
  static constexpr bool SCALES_SLICES = false;  // whether each slice of a row has a scale, an X
  static constexpr bool GATED = false;  // whether y is silu(x @ weight.T) * (x @ up.T)
  static constexpr bool FOLLOWS = false;  // whether it overlaps the kernel that writes its x
  // Weights 2 * i and 2 * i + 1 of a word, as a pair of X.
  __device__ unsigned pair(unsigned word, int i) const { return word; }
  __device__ static float finish(float sum, const void* row_scales, const float* token_scale) {
    return sum;
  }
};

// Read as a subnormal T, a byte is proportional to its value. So one exact fma turns two unsigned
// integers into (integer - 2 ** (BITS - 1)) / INTEGER_UNIT. No larger result is in fp16's reach.
// The second integer may stand SHIFT bits up in its byte.
constexpr int LOG_UNIT = 9, INTEGER_UNIT = 1 << LOG_UNIT;
template <class T, int BITS, int SHIFT = 0> struct Centering {
  static constexpr unsigned BIAS = IS_FP16<T> ? 15 : 127, MANTISSA = IS_FP16<T> ? 10 : 7;
  static constexpr unsigned EXPONENT = BIAS + (BIAS - 1 + MANTISSA) - LOG_UNIT;
  static constexpr unsigned OFFSET = 0x8000 | (BIAS + (BITS - 1) - LOG_UNIT) << MANTISSA;
  // A kernel's argument, since the compiler would load a constant anew for each fma.
  unsigned factors = (EXPONENT | (EXPONENT - SHIFT) << 16) << MANTISSA;

  __device__ unsigned operator()(unsigned integers) const {
    return ptx::fma_pair<T>(integers, factors, OFFSET | OFFSET << 16);
  }
};

// The start of each row of the next kernel's weights. Fetching it to L2 keeps DRAM at work while
// one kernel drains and the next begins.
struct Preview {
  const char* weight;
  int rows, row_bytes, bytes;

  __device__ void fetch(int block, int blocks, int thread, int threads) const {
    if (!bytes) return;
#pragma unroll 1
    for (int row = block + thread * blocks; row < rows; row += threads * blocks)
      ptx::prefetch(weight + (int64_t)row * row_bytes, bytes);
  }
};

// Every pointer but y, and each row of x and of the weights, is aligned to a pack.
struct Product {
  const void *x, *weight;
  void* y;
  int64_t tokens, inputs, outputs, x_stride;
  const void* scales;
  int scale_bytes;  // of a row
  const float* token_scales;  // padded to whole packs
  const void* up;  // this and `next` are for a gated op
  Preview next;
};

// How the blocks divide a product. Shared memory holds the rows' scales, the tokens' and the ring.
struct Plan {
  int rows, tokens;  // of a block, at most
  int groups, slices, split, stages;
  int token_scales_at, ring_at, stage_bytes;
  int width, stride;  // packs of a row of weights in a stage, and from one stage to the next
  int threads, sum_pitch;
  int64_t weight_step, x_step;  // bytes between the rows that one thread copies

  int shared_bytes() const {
    const int sum_bytes = slices * tokens * sum_pitch * sizeof(float);  // they replace the ring
    return ring_at + std::max(stages * stage_bytes, sum_bytes);
  }
};

// Where a pack lies in a tile of shared memory, in bytes. Eight threads read at once, from two
// adjacent rows and STEP packs apart, and must meet in no bank.
template <int STEP> __device__ unsigned swizzled(unsigned row, unsigned pack, unsigned width) {
  const unsigned flip = STEP == 1 ? row % 2 * 4 : row % 2 | (STEP == 4 ? pack >> 2 & 2 : 0);
  return (row * width * STEP + (pack ^ flip)) * PACK;
}

template <int MOST = MAX_STAGES - 2> __device__ void wait_for_copies(int pending) {
  if (pending >= MOST) ptx::wait_for_copies<MOST>();
  else if constexpr (MOST > 0) wait_for_copies<MOST - 1>(pending);
}

// A shuffle with itself, or the compiler would compute the value anew for each stage.
__device__ inline unsigned kept(unsigned value) { return __shfl_xor_sync(~0u, value, 0); }

// Whole packs, and then a rest of an even length.
__device__ inline void copy_bytes(void* to, const void* from, int bytes, int thread, int threads) {
  const int whole = bytes & -PACK;
#pragma unroll 1
  for (int i = thread * PACK; i < whole; i += threads * PACK)
    ptx::copy(ptx::address_of(to) + i, (const char*)from + i, PACK);
  if (const int i = whole / 2 + thread; 2 * i < bytes) ((short*)to)[i] = ((const short*)from)[i];
}

// A thread's sum for its row r and its token i, in mma's layout.
template <int TILES> __device__ float& at(float (&sums)[2][TILES][4], int r, int i) {
  return sums[r / 2][i / 2][r % 2 * 2 + i % 2];
}

// Where a thread reads x in a stage. A list of addresses would take a register for each tile.
struct TokenTiles {
  unsigned first, last, step;
  __device__ unsigned address(unsigned stage, int tile) const {
    return tile ? min(stage + first + tile * step, stage + last) : stage + first;
  }
};

// Adds one slice to a warp's sums. A thread holds a pack of each of four rows, 8 apart.
template <class Op, int TILES>
__device__ void multiply(const Op& op, float (&sums)[2][TILES][4], unsigned stage,
                         const unsigned (&weight_at)[4], const TokenTiles& tiles) {
  constexpr int PAIRS = 16 / Op::BITS;  // in a word
  unsigned words[4][4];
#pragma unroll
  for (int r = 0; r < 4; r++) {
    const uint4 pack = ptx::load(stage + weight_at[r]);
    words[r][0] = pack.x, words[r][1] = pack.y, words[r][2] = pack.z, words[r][3] = pack.w;
  }
  auto pair = [&](int r, int i) { return op.pair(words[r][i / PAIRS], i % PAIRS); };
  auto operand = [&](int r, int i) {
    return uint4{pair(r, i), pair(r + 1, i), pair(r, i + 1), pair(r + 1, i + 1)};
  };
#pragma unroll
  for (int i = 0; i < PAIRS; i++) {
    const uint4 a[] = {operand(0, 4 * i), operand(2, 4 * i),
                       operand(0, 4 * i + 2), operand(2, 4 * i + 2)};
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) {
      const uint4 b = ptx::load(tiles.address(stage, tile) ^ i * PACK);
      ptx::mma<typename Op::X>(sums[0][tile], a[0], b.x, b.y);
      ptx::mma<typename Op::X>(sums[1][tile], a[1], b.x, b.y);
      ptx::mma<typename Op::X>(sums[0][tile], a[2], b.z, b.w);
      ptx::mma<typename Op::X>(sums[1][tile], a[3], b.z, b.w);
    }
  }
}

// Two of the largest blocks fit an SM where 64 registers are enough.
template <class Op, int TILES> constexpr int RESIDENT = TILES * 16 / Op::BITS <= 2 ? 2 : 1;

// The grid is (split, blocks of tokens, blocks of rows). A block is as wide as a stage's row of
// packs, and has a quarter as many rows as its groups, so a thread copies four packs of weights.
template <class Op, int TILES>
__global__ void __launch_bounds__(32 * MAX_WARPS, RESIDENT<Op, TILES>)
thin_product(const Product p, const Plan plan, const Op op) {
  using X = typename Op::X;
  constexpr int SPREAD = 16 / Op::BITS;  // packs of x for a pack of weights
  constexpr int MATRICES = Op::GATED ? 2 : 1;  // whose rows alternate
  const unsigned width = plan.width, threads = plan.threads, rank = blockIdx.x;
  const unsigned thread = threadIdx.y * width + threadIdx.x;
  const int first_row = blockIdx.z * plan.rows, first_token = blockIdx.y * plan.tokens;
  const int rows = min(plan.rows, (int)p.outputs * MATRICES - first_row);
  const int tokens = min(plan.tokens, (int)p.tokens - first_token);
  const int row_packs = (unsigned)p.inputs / (8 * SPREAD);
  // A position counts packs along a row of weights. The blocks of a cluster take stages in turn.
  const int start = rank * width, stride = plan.stride;
  char* const shared = ptx::shared_memory();
  const unsigned ring = ptx::address_of(shared) + plan.ring_at, x_at = plan.rows * width * PACK;

  // Each copy goes on where the last one ended, and gives zeros beyond the end of a row.
  const char* weight = (const char*)(Op::GATED && threadIdx.y % 2 ? p.up : p.weight);
  const int64_t weight_row = (first_row + threadIdx.y) / MATRICES;
  weight += (weight_row * row_packs + start + threadIdx.x) * PACK;
  const unsigned weight_to = kept(swizzled<1>(threadIdx.y, threadIdx.x, width));
  auto copy_weights = [&](unsigned stage, int position) {
    const int bytes = position < row_packs - (int)threadIdx.x ? PACK : 0;
    const char* from = weight;
    unsigned to = stage + weight_to;
#pragma unroll
    for (int i = 0; i < 4; i++, to += threads * PACK, from += plan.weight_step)
      if (threadIdx.y + i * blockDim.y < rows) ptx::copy(to, from, bytes);
    weight += stride * PACK;
  };
  const unsigned x_row = threadIdx.y / SPREAD, x_pack = threadIdx.y % SPREAD * width + threadIdx.x;
  const X* x = (const X*)p.x + (first_token + x_row) * p.x_stride + (start * SPREAD + x_pack) * 8;
  const unsigned x_to = kept(x_at + swizzled<SPREAD>(x_row, x_pack, width));
  const unsigned x_end = x_at + tokens * width * SPREAD * PACK;
  auto copy_tokens = [&](unsigned stage, int position) {
    const int bytes = position < row_packs - (int)(x_pack / SPREAD) ? PACK : 0;
    const char* from = (const char*)x;
#pragma unroll 1
    for (unsigned to = x_to; to < x_end; to += threads * PACK, from += plan.x_step)
      ptx::copy(stage + to, from, bytes);
    x += stride * SPREAD * 8;
  };

  // Half of the ring fills before x is ready. Copies are awaited in order, so with all of it
  // nothing would be in flight behind the first stage of x.
  const int early = Op::FOLLOWS ? plan.stages / 2 : 0;
#pragma unroll 1
  for (int i = 0; i < early && start + i * stride < row_packs; i++)
    copy_weights(ring + i * plan.stage_bytes, start + i * stride);
  if (Op::SCALED)
    copy_bytes(shared, (const char*)p.scales + (int64_t)first_row * p.scale_bytes,
               rows * p.scale_bytes, thread, threads);
  if (Op::FOLLOWS) ptx::wait_for_last_kernel();
  float* const token_scales = (float*)(shared + plan.token_scales_at);
  if (Op::SCALED && p.token_scales && 4 * thread < tokens)
    ptx::copy(ptx::address_of(token_scales + 4 * thread), p.token_scales + first_token + 4 * thread,
              PACK);
  unsigned stage = ring, vacant = ring;
#pragma unroll 1
  for (int i = 0; i < plan.stages - 1; i++, vacant += plan.stage_bytes) {
    if (const int position = start + i * stride; position < row_packs) {
      if (i >= early) copy_weights(vacant, position);
      copy_tokens(vacant, position);
    }
    ptx::commit_copies();
  }
  const unsigned last_stage = vacant;

  // Rows and tokens beyond the block's repeat its last, and their sums are dropped.
  const unsigned lane = thread % 32, quad = lane / 4, in_quad = lane % 4;
  const unsigned group = thread / 32 / plan.slices, slice = thread / 32 - group * plan.slices;
  const unsigned pack = slice * SLICE_PACKS + in_quad;
  unsigned weight_at[4];
  const X* scales[4];
#pragma unroll
  for (int r = 0; r < 4; r++) {
    const unsigned row = min(group * GROUP_ROWS + 8 * r + quad, rows - 1u);
    weight_at[r] = kept(swizzled<1>(row, pack, width));
    scales[r] = (const X*)(shared + row * p.scale_bytes) + slice;
  }
  auto token_at = [&](unsigned row) {
    return kept(x_at + swizzled<SPREAD>(min(row, tokens - 1u), pack * SPREAD, width));
  };
  const TokenTiles tiles = {token_at(quad), token_at(tokens), TILE_TOKENS * width * SPREAD * PACK};

  float sums[2][TILES][4] = {};
#pragma unroll 1
  for (int position = start; position < row_packs; position += stride) {
    const int ahead = position + (plan.stages - 1) * stride;
    wait_for_copies(plan.stages - 2);
    __syncthreads();
    if (ahead < row_packs) {
      copy_weights(vacant, ahead);
      copy_tokens(vacant, ahead);
    } else if (Op::GATED && (ahead - stride < row_packs || position == start)) {
      ptx::start_next_kernel();  // not sooner, so that its weights queue right behind the last here
      if (blockIdx.y == 0 && rank == 0) p.next.fetch(blockIdx.z, gridDim.z, thread, threads);
    }
    ptx::commit_copies();

    if constexpr (!Op::SCALES_SLICES) {
      multiply(op, sums, stage, weight_at, tiles);
    } else if (position < row_packs - (int)slice * SLICE_PACKS) {
      float parts[2][TILES][4] = {};
      multiply(op, parts, stage, weight_at, tiles);
#pragma unroll
      for (int r = 0; r < 4; r++) {
        const float scale = scales[r][(unsigned)position / SLICE_PACKS];
#pragma unroll
        for (int i = 0; i < 2 * TILES; i++) at(sums, r, i) += scale * at(parts, r, i);
      }
    }
    vacant = stage;
    stage = stage == last_stage ? ring : stage + plan.stage_bytes;
  }
  ptx::wait_for_copies<0>();  // for the scales, where K is too short to give this block a stage
  __syncthreads();

  // The sums replace the ring, as [slice][token][row]. From here on a thread has one row.
  const int pitch = plan.sum_pitch;
  float* const group_sums = (float*)(shared + plan.ring_at) + group * GROUP_ROWS;
#pragma unroll
  for (int i = 0; i < 2 * TILES; i++) {
    const int token = i / 2 * TILE_TOKENS + 2 * in_quad + i % 2;
    float* to = group_sums + (slice * tokens + token) * pitch + quad;
#pragma unroll
    for (int r = 0; r < 4; r++)
      if (token < tokens) to[8 * r] = at(sums, r, i);
  }
  __syncthreads();

  const unsigned row = group * GROUP_ROWS + lane;
  auto store = [&](int token, float sum) {
    if constexpr (Op::GATED) sum = sum / (1 + __expf(-sum)) * __shfl_xor_sync(~0u, sum, 1);
    if (row >= rows || row % MATRICES) return;
    ((typename Op::Y*)p.y)[(first_token + token) * p.outputs + (first_row + row) / MATRICES] =
        Op::finish(sum, shared + row * p.scale_bytes, token_scales + token);
  };
#pragma unroll 1
  for (int token = slice; token < tokens; token += plan.slices) {
    float* const parts = group_sums + token * pitch + lane;
    float sum = 0;
#pragma unroll 2
    for (int i = 0; i < plan.slices; i += 2)
      sum += parts[i * tokens * pitch] + parts[(i + 1) * tokens * pitch];
    if (plan.split == 1) store(token, sum);
    else *parts = sum;
  }
  if (plan.split == 1) return;

  ptx::sync_cluster();
#pragma unroll 1
  for (int token = slice * plan.split + rank; token < tokens; token += plan.slices * plan.split) {
    const float* const part = group_sums + token * pitch + lane;
    float sum = 0;
#pragma unroll 1
    for (int i = 0; i < plan.split; i += 2)
      sum += *ptx::in_block(part, i) + *ptx::in_block(part, i + 1);
    store(token, sum);
  }
  ptx::meet_cluster();  // a block's shared memory must outlast the others' reads
}

struct Tuning {
  int64_t warps;  // of a block, at most: even, and up to MAX_WARPS
  int64_t blocks;  // on an SM. With more, each has fewer rows, and x is read more often
  int64_t kib;  // of shared memory on an SM, which sets the bytes in flight
  int64_t split;  // blocks that share rows and divide K, and so x: 1, 2, 4 or 8
  int64_t slices;  // 0 to suit the sizes. With 2, 4 or 8, a token's bits ignore the batch
};

inline int device_attribute(cudaDeviceAttr attribute) {
  int device = 0, value = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&value, attribute, device);
  return value;
}
inline int count_sms() { return device_attribute(cudaDevAttrMultiProcessorCount); }
inline bool since_hopper() { return device_attribute(cudaDevAttrComputeCapabilityMajor) >= 9; }
inline int ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

inline Preview preview_of(const void* weight, int rows, int row_bytes, int kib_per_sm) {
  const int lines = ceil_div((int64_t)kib_per_sm * 1024 * count_sms(), (int64_t)rows * LINE);
  return {(const char*)weight, rows, row_bytes, std::min(row_bytes, lines * LINE)};
}

// Two kernels share an SM only if they divide its L1 and shared memory alike.
template <class Kernel> void allow_overlap(Kernel kernel) {
  cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                       cudaSharedmemCarveoutMaxShared);
}

// Gives all blocks equal work, in whole waves, with the most warps whose ring has three stages.
template <class Op> Plan plan_for(const Product& p, const Tuning& tuning, int most_tokens) {
  constexpr int RESERVED = 1024;  // bytes of shared memory that CUDA takes for each block
  constexpr int SPREAD = 16 / Op::BITS, MATRICES = Op::GATED ? 2 : 1;
  const int on_sm = device_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  const int budget = std::min<int>(tuning.kib * 1024, on_sm) / tuning.blocks - RESERVED;
  const int all_rows = p.outputs * MATRICES;
  const int fewest_slices = tuning.slices ? tuning.slices : 2;  // the swizzle spans two
  Plan plan;
  plan.tokens = std::min<int64_t>(p.tokens, most_tokens);
  plan.split = since_hopper() ? tuning.split : 1;
  const int row_slices = ceil_div(p.inputs, 8 * SPREAD * SLICE_PACKS * plan.split);
  const int blocks_per_rows = plan.split * ceil_div(p.tokens, plan.tokens);
  const int wave = std::max<int>(1, count_sms() * tuning.blocks / blocks_per_rows);
  for (int warps = tuning.warps;; warps -= 2) {
    const int waves = ceil_div(all_rows, wave * (warps / fewest_slices) * GROUP_ROWS);
    plan.rows = ceil_div(all_rows, 8 * wave * waves) * 8;  // which aligns a block's scales
    plan.groups = ceil_div(plan.rows, GROUP_ROWS);
    plan.slices = tuning.slices ? tuning.slices
                                : std::min(warps / plan.groups, row_slices + 1) / 2 * 2;
    plan.token_scales_at = plan.rows * p.scale_bytes;
    plan.ring_at = ceil_div(plan.token_scales_at + plan.tokens * sizeof(float), LINE) * LINE;
    plan.width = plan.slices * SLICE_PACKS, plan.stride = plan.split * plan.width;
    plan.threads = plan.groups * plan.slices * 32;
    plan.stage_bytes = (plan.rows + plan.tokens * SPREAD) * plan.width * PACK;
    plan.sum_pitch = plan.groups * GROUP_ROWS + 4;  // which spreads a warp's sums over all banks
    const int height = plan.threads / plan.width;
    plan.weight_step = height / MATRICES * p.inputs * Op::BITS / 8;
    plan.x_step = height / SPREAD * p.x_stride * sizeof(typename Op::X);
    const int fitting = (budget - plan.ring_at) / plan.stage_bytes;
    plan.stages = std::clamp(fitting, 2, MAX_STAGES);
    if ((fitting >= 3 && plan.shared_bytes() <= budget) || warps <= fewest_slices) return plan;
  }
}

template <class Op> void launch(const Product& p, const Tuning& tuning, cudaStream_t stream) {
  constexpr int MOST_TILES = Op::SCALES_SLICES ? 4 : 8;  // whose sums take 64 registers
  const Plan plan = plan_for<Op>(p, tuning, MOST_TILES * TILE_TOKENS);
  const int tiles = ceil_div(plan.tokens, TILE_TOKENS);
  auto kernel = tiles == 1 ? thin_product<Op, 1> : tiles == 2 ? thin_product<Op, 2>
              : tiles <= 4 ? thin_product<Op, 4> : thin_product<Op, MOST_TILES>;
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                       device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin));
  if (Op::GATED || Op::FOLLOWS) allow_overlap(kernel);

  cudaLaunchAttribute attributes[2] = {};
  unsigned count = 0;
  if (plan.split > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {(unsigned)plan.split, 1, 1};
  }
  if (Op::FOLLOWS && since_hopper()) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  const dim3 grid(plan.split, ceil_div(p.tokens, plan.tokens),
                  ceil_div(p.outputs * (Op::GATED ? 2 : 1), plan.rows));
  const dim3 block(plan.width, plan.threads / plan.width);
  const cudaLaunchConfig_t config = {grid, block, (size_t)plan.shared_bytes(), stream,
                                     attributes, count};
  cudaLaunchKernelEx(&config, kernel, p, plan, Op{});
}
