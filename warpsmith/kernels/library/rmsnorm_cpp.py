"""Memory limits RMSNorm: one read and one write of each element.

A row is summed and then scaled while it is still in L1, and the next one is fetched meanwhile.
"""

from typing import Any

import torch

SOURCE = r"""
#include <vectors.h>

template <class T>
void normalize(const T* x, const T* weight, T* y, int64_t hidden, int64_t stride, float eps) {
  const int64_t whole = hidden / LANES * LANES, rest = hidden - whole;
  floats last = load(x + whole, rest, 0);
  floats chains[4] = {last * last};  // four chains hide the latency of the multiply-add
  int64_t i = 0;
  for (; i + 4 * LANES <= whole; i += 4 * LANES)
    for (int k = 0; k < 4; k++) chains[k] += load(x + i + k * LANES) * load(x + i + k * LANES);
  for (; i < whole; i += LANES) chains[0] += load(x + i) * load(x + i);
  float squares = sum_of(chains[0] + chains[1] + chains[2] + chains[3]);
  float scale = 1 / std::sqrt(squares / hidden + eps);
  for (i = 0; i < whole; i += LANES) {
    __builtin_prefetch(x + stride + i);
    store(y + i, load(x + i) * scale * load(weight + i));
  }
  store(y + whole, last * scale * load(weight + whole, rest, 0), rest);
}

extern "C" void rmsnorm(const void* x, const void* weight, void* y, int64_t tokens,
                        int64_t hidden, int64_t stride, double eps, int64_t dtype) {
  with_dtype(dtype, [&](auto element) {
    using T = decltype(element);
    // Waking the other threads costs more than 131,072 elements do.
#pragma omp parallel for if (tokens > 1 && tokens * hidden > 131072)
    for (int64_t row = 0; row < tokens; row++)
      normalize((const T*)x + row * stride, (const T*)weight, (T*)y + row * hidden, hidden, stride,
                eps);
  });
}
"""

native: Any


def build(toolchain: Any) -> None:
    global native
    native = toolchain.cpp(SOURCE)


def run(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    y = x.new_empty(x.shape)
    native.rmsnorm(x, weight, y, *x.shape, x.stride(0), 1e-6, x.dtype)
    return y
