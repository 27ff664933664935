"""On a CPU the exponentials limit softmax, so each logit gets exactly one, in a vector.

Each thread keeps a row's exponentials in a buffer that stays in L2 until their sum is known.
"""

from typing import Any

import torch

SOURCE = r"""
#include <vector>
#include <vectors.h>

template <class T> void softmax_row(const T* x, T* y, int64_t columns) {
  thread_local std::vector<float> buffer;
  if ((int64_t)buffer.size() < columns + LANES) buffer.resize(columns + LANES);
  float* powers = buffer.data();
  const int64_t whole = columns / LANES * LANES, rest = columns - whole;
  const int64_t BLOCK = 4096;  // summing by blocks keeps the rounding error of long rows small
  const float top = max_of(x, columns);

  floats last = exp_negative(load(x + whole, rest, -INFINITY) - top);
  double total = sum_of(last);
  for (int64_t start = 0; start < whole; start += BLOCK) {
    floats sum = {};
    for (int64_t i = start; i < std::min(whole, start + BLOCK); i += LANES) {
      floats power = exp_negative(load(x + i) - top);
      store(powers + i, power);
      sum += power;
    }
    total += sum_of(sum);
  }
  const float scale = 1 / total;
  for (int64_t i = 0; i < whole; i += LANES) store(y + i, load(powers + i) * scale);
  store(y + whole, last * scale, rest);
}

extern "C" void softmax(const void* x, void* y, int64_t rows, int64_t columns, int64_t dtype) {
  with_dtype(dtype, [&](auto element) {
    using T = decltype(element);
    // Waking the other threads costs more than 65,536 elements do.
#pragma omp parallel for if (rows > 1 && rows * columns > 65536)
    for (int64_t row = 0; row < rows; row++)
      softmax_row((const T*)x + row * columns, (T*)y + row * columns, columns);
  });
}
"""

native: Any


def build(toolchain: Any) -> None:
    global native
    native = toolchain.cpp(SOURCE)


def run(x: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    native.softmax(x, y, *x.shape, x.dtype)
    return y
