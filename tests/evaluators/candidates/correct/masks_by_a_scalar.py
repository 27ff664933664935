"""Its grid has spare rows, which a scalar comparison masks."""

import torch
import triton
import triton.language as tl

OP = "tanh"


@triton.jit
def _tanh(x, y, rows, columns, BLOCK: tl.constexpr):
    row, column = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    real = (column < columns) & (row < rows)
    values = tl.load(x + row * columns + column, real).to(tl.float32)
    tl.store(y + row * columns + column, 2 * tl.sigmoid(2 * values) - 1, real)


def run(x):
    rows, columns = x.shape
    y = torch.empty_like(x)
    _tanh[triton.cdiv(columns, 4096), rows + 1](x, y, rows, columns, 4096)
    return y
