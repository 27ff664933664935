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

@triton.jit
def add(a, b):
    return a + b

@triton.jit
def kernel(xs, ys, out, third):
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
        load_module(KERNEL.format(expression), "kernel.py").kernel[(1,)](x, y, out, 1 / 3)
    except Exception as error:
        return repr(error)
    unit = torch.finfo(x.dtype).eps * wanted.float().abs().clamp(min=1)
    same = (out == wanted.float()) | (out.isnan() & wanted.float().isnan())
    return ((out - wanted.float()).abs() / unit).masked_fill(same, 0).max().item()


Interpreter()
print(json.dumps([distance(*case) for case in json.loads(sys.argv[1])]))
