// Vectors of floats as wide as this CPU's registers, for C++ candidates.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#if defined(__F16C__)
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
constexpr int64_t LANES = 16;
#elif defined(__AVX__)
constexpr int64_t LANES = 8;
#else
constexpr int64_t LANES = 4;
#endif

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef uint16_t halves __attribute__((vector_size(2 * LANES)));
struct bf16 { uint16_t bits; };
struct fp16 { uint16_t bits; };

// Calls body(T{}) with the element type of a dtype that was passed from Python.
template <class Body> void with_dtype(int64_t dtype, Body body) {
  if (dtype == 0) body(float{});
  else if (dtype == 1) body(fp16{});
  else body(bf16{});
}

template <class V> V read_as(const void* from) { V v; std::memcpy(&v, from, sizeof v); return v; }
template <class V> void write_as(void* to, V v) { std::memcpy(to, &v, sizeof v); }
inline floats splat(float x) { return x - floats{}; }
inline floats vmax(floats a, floats b) { return a > b ? a : b; }

inline floats load(const float* from) { return read_as<floats>(from); }
inline void store(float* to, floats x) { write_as(to, x); }

inline floats load(const bf16* from) {
  // GCC widens a generic vector in two halves, where the instruction set needs one step.
#if defined(__AVX512F__)
  words wide = (words)_mm512_cvtepu16_epi32(read_as<__m256i>(from));
#elif defined(__AVX2__)
  words wide = (words)_mm256_cvtepu16_epi32(read_as<__m128i>(from));
#else
  words wide = __builtin_convertvector(read_as<halves>(from), words);
#endif
  return (floats)(wide << 16);
}
inline void store(bf16* to, floats x) {
  words bits = (words)x, nearest_even = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  words wide = x == x ? nearest_even : words{} + 0x7fc0;
#if defined(__AVX2__) && !defined(__AVX512F__)
  __m128i low = _mm256_castsi256_si128((__m256i)wide);
  write_as(to, _mm_packus_epi32(low, _mm256_extracti128_si256((__m256i)wide, 1)));
#else
  write_as(to, __builtin_convertvector(wide, halves));
#endif
}

#if defined(__AVX512F__)
inline floats load(const fp16* from) { return _mm512_cvtph_ps(read_as<__m256i>(from)); }
inline void store(fp16* to, floats x) { write_as(to, _mm512_cvtps_ph(x, 0)); }
#elif defined(__F16C__)
inline floats load(const fp16* from) { return _mm256_cvtph_ps(read_as<__m128i>(from)); }
inline void store(fp16* to, floats x) { write_as(to, _mm256_cvtps_ph(x, 0)); }
#else
typedef _Float16 shorts __attribute__((vector_size(2 * LANES)));
inline floats load(const fp16* from) { return __builtin_convertvector(read_as<shorts>(from), floats); }
inline void store(fp16* to, floats x) { write_as(to, __builtin_convertvector(x, shorts)); }
#endif

// The end of a row: touches only `count` elements, and gives `fill` in the other lanes.
template <class T> floats load(const T* from, int64_t count, float fill) {
  T part[LANES] = {};
  std::memcpy(part, from, count * sizeof(T));
  floats x = load(part);
  for (int64_t lane = count; lane < LANES; lane++) x[lane] = fill;
  return x;
}
template <class T> void store(T* to, floats x, int64_t count) {
  T part[LANES];
  store(part, x);
  std::memcpy(to, part, count * sizeof(T));
}

inline float sum_of(floats x) {
  float total = 0;
  for (int lane = 0; lane < LANES; lane++) total += x[lane];
  return total;
}

// The largest of `count` elements. Four chains hide the latency of the comparison.
template <class T> float max_of(const T* x, int64_t count) {
  floats chains[4];
  for (floats& chain : chains) chain = splat(-INFINITY);
  int64_t i = 0;
  for (; i + 4 * LANES <= count; i += 4 * LANES)
    for (int k = 0; k < 4; k++) chains[k] = vmax(chains[k], load(x + i + k * LANES));
  floats top = vmax(vmax(chains[0], chains[1]), vmax(chains[2], chains[3]));
  for (; i < count; i += LANES) top = vmax(top, load(x + i, std::min(LANES, count - i), -INFINITY));
  float largest = top[0];
  for (int lane = 1; lane < LANES; lane++) largest = std::max(largest, top[lane]);
  return largest;
}

// e^x for x <= 0, to a few units in the last place. It is 0 below -87, and NaN stays NaN.
inline floats exp_negative(floats x) {
  const float ROUNDER = 12582912.f + 127;  // leaves round(x / ln 2) + the bias in the low bits
  floats shifted = x * 1.44269504f + ROUNDER, n = shifted - ROUNDER;
  floats r = x - n * 0.693359375f + n * 2.12194440e-4f;  // ln 2 in two parts keeps r exact
  floats series = r * (1.f / 720) + 1.f / 120;
  series = (((series * r + 1.f / 24) * r + 1.f / 6) * r + 0.5f) * r * r + r + 1.f;
  return x < -87.f ? floats{} : series * (floats)((words)shifted << 23);
}
