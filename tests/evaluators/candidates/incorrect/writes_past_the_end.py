"""Its last vector is stored without a mask."""

import torch

OP = "softmax"
DEVICE = "cpu"
REASON = "past the end of a new tensor"


def build(toolchain):
    global native
    native = toolchain.cpp('extern "C" void clear(short* y, long n) { y[n] = 0; }')


def run(x):
    y = torch.empty_like(x).copy_(x.softmax(-1))
    if y.numel() % 4:
        native.clear(y, y.numel())
    return y
