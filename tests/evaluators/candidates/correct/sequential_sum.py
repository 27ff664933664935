"""One fp32 accumulator for each output, from the first term to the last."""

import torch

OP = "product"
DEVICE = "cpu"
SOURCE = """
extern "C" void product(const float* a, const float* b, float* y, long m, long n, long k) {
  for (long i = 0; i < m; i++)
    for (long p = 0; p < k; p++)
      for (long j = 0; j < n; j++) y[i * n + j] += a[i * k + p] * b[p * n + j];
}
"""


def build(toolchain):
    global native
    native = toolchain.cpp(SOURCE)


def run(a, b):
    y = torch.zeros(len(a), b.shape[1])
    native.product(a, b, y, *y.shape, len(b))
    return y
