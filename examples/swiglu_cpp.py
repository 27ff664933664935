"""A candidate for swiglu.py on a CPU: one pass, in vectors, on every thread."""

import torch

CONFIGS = [{"chunk": 16384}, {"chunk": 131072}]

SOURCE = r"""
#include <vectors.h>

floats swiglu(floats gate, floats up) {
  floats power = exp_negative(gate < 0 ? gate : -gate);
  return gate * up * (gate < 0 ? power : splat(1)) / (1 + power);
}

extern "C" void run(const bf16* gate, const bf16* up, bf16* y, int64_t n, int64_t chunk) {
  const int64_t whole = n / LANES * LANES, rest = n - whole;
#pragma omp parallel for schedule(static, chunk / LANES) if (n > chunk)
  for (int64_t i = 0; i < whole; i += LANES) store(y + i, swiglu(load(gate + i), load(up + i)));
  store(y + whole, swiglu(load(gate + whole, rest, 0), load(up + whole, rest, 0)), rest);
}
"""


def build(toolchain):
    global native
    native = toolchain.cpp(SOURCE)


def run(gate, up, chunk):
    y = torch.empty_like(gate)
    native.run(gate, up, y, y.numel(), chunk)
    return y
