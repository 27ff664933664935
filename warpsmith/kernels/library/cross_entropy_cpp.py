"""On a CPU the exponentials limit cross-entropy, so each logit gets exactly one, in a vector.

A row is read from memory once, in chunks that stay in L1 between their maximum and their sum.
"""

from typing import Any

import torch

CONFIGS = [{"chunk": chunk} for chunk in (2048, 512, 8192)]

SOURCE = r"""
#include <cfloat>
#include <vectors.h>

constexpr int64_t PADDING = -100;

template <class T> float row_loss(const T* row, int64_t vocab, int64_t target, int64_t chunk) {
  if (target == PADDING) return 0;
  if (target < 0 || target >= vocab) return NAN;
  float top = -FLT_MAX;  // finite, or a masked chunk would give infinity minus infinity
  double total = 0;
  for (int64_t start = 0; start < vocab; start += chunk) {
    const T* x = row + start;
    int64_t count = std::min(chunk, vocab - start), i = 0;
    float raised = std::max(top, max_of(x, count));
    floats sum = {};
    for (; i + LANES <= count; i += LANES) {
      __builtin_prefetch(x + i + chunk);  // the next chunk arrives while this one is summed
      sum += exp_negative(load(x + i) - raised);
    }
    if (i < count) sum += exp_negative(load(x + i, count - i, -INFINITY) - raised);
    total = total * std::exp(top - raised) + sum_of(sum);
    top = raised;
  }
  return (top - load(row + target, 1, 0)[0]) + std::log(total);
}

extern "C" void cross_entropy(const void* logits, const int64_t* target, float* loss,
                              int64_t rows, int64_t vocab, int64_t dtype, int64_t chunk) {
  with_dtype(dtype, [&](auto element) {
    auto x = (const decltype(element)*)logits;
    // Waking the other threads costs more than 65,536 elements do.
#pragma omp parallel for if (rows > 1 && rows * vocab > 65536)
    for (int64_t row = 0; row < rows; row++)
      loss[row] = row_loss(x + row * vocab, vocab, target[row], chunk);
  });
}
"""

native: Any


def build(toolchain: Any) -> None:
    global native
    native = toolchain.cpp(SOURCE)


def run(logits: torch.Tensor, target: torch.Tensor, chunk: int = 2048) -> torch.Tensor:
    rows, vocab = logits.shape
    loss = logits.new_empty(rows, dtype=torch.float32)
    native.cross_entropy(logits, target, loss, rows, vocab, logits.dtype, chunk)
    return loss
