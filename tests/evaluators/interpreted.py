"""Prints how far the interpreter is from PyTorch, in units in the last place, for each expression.

The interpreter patches Triton for the whole process, so test_interpreter.py runs this as a script.
"""

import json
import sys

import torch

from warpsmith.context.module import load_module
from warpsmith.evaluators.interpreter import Interpreter

KERNEL = """
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait
from triton.language.extra.cuda.libdevice import tanh
from triton.language.math import rsqrt

@triton.jit
def add(a, b):
    return a + b

@triton.jit
def halves(start, end):
    total = 0.0
    for i in range(start, end):
        total += (i // 2).to(tl.float32)
    for i in tl.range(end, start, step=-2, num_stages=2):
        total += 100 * (i % 2)
    for i in tl.static_range(1, 3):
        total += 1000 * tl.sum(tl.full([i], 1, tl.int32))
    return total

@triton.jit
def kernel(xs, ys, out, third, yes, exact: tl.float64, wide: tl.int64, ABSENT: tl.constexpr = None):
    gdc_wait()
    at = 16 * tl.arange(0, 16)[:, None] + tl.arange(0, 16)[None, :]
    x, y = tl.load(xs + at), tl.load(ys + at)
    gdc_launch_dependents()
    tl.store(out + at, ({}).to(tl.float32))
"""


def distance(dtype, expression, expected):
    torch.manual_seed(0)
    x, y = torch.randn(2, 16, 16).to(vars(torch)[dtype])
    out, wanted = torch.empty(16, 16), eval(expected, {"torch": torch, "x": x, "y": y})
    try:
        kernel = load_module(KERNEL.format(expression), "kernel.py").kernel
        kernel[lambda named: [named["wide"] >> 20]](x, y, out, 1 / 3, True, 1 / 3, wide=2**20)
    except Exception as error:
        return repr(error)
    unit = torch.finfo(x.dtype).eps * wanted.float().abs().clamp(min=1)
    same = (out == wanted.float()) | (out.isnan() & wanted.float().isnan())
    return ((out - wanted.float()).abs() / unit).masked_fill(same, 0).max().item()


Interpreter()
print(json.dumps([distance(*case) for case in json.loads(sys.argv[1])]))
