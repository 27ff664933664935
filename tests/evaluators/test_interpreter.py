"""On a CPU, an honest Triton kernel must give what it would give on a GPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

E4M3 = "(300 * x).clamp(-448, 448).to(torch.float8_e4m3fn)"
# The inputs' dtype, Triton's expression, PyTorch's, and the units in the last place between them.
CASES = [
    ("bfloat16", "x * y + x", "x * y + x", 0),
    ("bfloat16", "-x - 0.25", "-x - 0.25", 0),
    ("bfloat16", "tl.where(x < y, x, tl.maximum(y, 0.5))", "x.where(x < y, y.clamp(min=0.5))", 0),
    ("bfloat16", "tl.fma(x, y, x)", "(x.float() * y + x).bfloat16()", 0),
    ("bfloat16", "tl.dot(x, y)", "x.float() @ y.float()", 0.01),
    ("bfloat16", "at.to(tl.bfloat16) * x", "torch.arange(256).view(16, 16) * x", 0),
    ("bfloat16", "x * third + third.to(tl.int32)", "x.float() * (1 / 3)", 0),
    ("bfloat16", "x.to(tl.float16)", "x.half()", 0),
    ("bfloat16", "tl.sum(x * x, 1, keep_dims=True)", "(x * x).sum(1, keepdim=True)", 2),
    ("bfloat16", "tl.sum(x * x)", "(x * x).sum()", 2),
    ("bfloat16", "tl.reduce(x * x, 0, add)", "(x * x).sum(0)", 3),
    ("bfloat16", "tl.cumsum(x, 1)", "x.float().cumsum(1)", 0.5),
    ("bfloat16", "tl.argmax(x, 1, keep_dims=True)", "x.argmax(1, keepdim=True)", 0),
    ("bfloat16", "tl.min(x) + tl.max(y, 0)", "x.min().float() + y.amax(0)", 0.5),
    ("float32", "tl.dot(x, y, input_precision='bf16x3')", "x @ y", 16),
    ("float32", "tl.log(x).to(tl.bfloat16)", "x.log().bfloat16()", 0),
    ("float32", "(x * 1e38 * 9).to(tl.bfloat16)", "(x * 1e38 * 9).bfloat16()", 0),
    ("float32", "(300 * x).to(tl.float8e4nv)", E4M3, 0),
    ("float32", "x.to(tl.float8e5)", "x.to(torch.float8_e5m2)", 0),
    ("float32", "tl.load(xs + at, (at < 99) & (tl.program_id(0) < 1), 0)",
     "x * (torch.arange(256).view(16, 16) < 99)", 0),
    ("float32", "tanh(x) + libdevice.erf(y)", "x.tanh() + y.erf()", 2),
    ("float32", "libdevice.pow(x, 2) * libdevice.fast_expf(y)", "x**2 * y.exp()", 2),
    ("float32", "tl.extra.cuda.libdevice.rsqrt(x)", "x.rsqrt()", 2),
    ("float32", "libdevice.isnan(libdevice.log1p(x))", "x < -1", 0),
    ("float32", "libdevice.rint(at * 0.5) + libdevice.round(at * -0.5)",
     "-1.0 * (torch.arange(256).view(16, 16) % 4 == 1)", 0),
    ("float32", "libdevice.fast_powf(x, 2.0)", "(2 * x.log2()).exp2()", 4),
    ("float32", "libdevice.nextafter(x, y) != x", "x != y", 0),
    ("float32", "libdevice.float2int_rn(x * 1e30) > 0", "x > 0", 0),
    ("float32", "x > 0 and True and y > 0", "(x > 0) & (y > 0)", 0),
    ("float32", "x > 0 or not y > 0", "(x > 0) | (y <= 0)", 0),
    ("float32", "ABSENT is not None and ABSENT > 0 or x > 0", "x > 0", 0),
    ("float32", "min(x, y, 0.5) + max(x, max(-1, 0))", "x.minimum(y).clamp(max=0.5) + x.relu()", 0),
    ("float32", "tl.maximum(tl.log(x), y) + tl.minimum(y, tl.log(x))",
     "x.log().fmax(y) + y.fmin(x.log())", 2),
    ("float32", "x.max(1) + (y * y).sum(0) + x.sigmoid() + y.exp()",
     "x.amax(1) + (y * y).sum(0) + x.sigmoid() + y.exp()", 4),
    ("float32", "rsqrt(x)", "x.rsqrt()", 2),
    ("float32", "tl.reduce(x, -1, add)", "x.sum(1)", 8),
    ("float32", "tl.associative_scan(x, -1, add)", "x.cumsum(1)", 8),
    ("float32", "halves(-3, 1)", "torch.tensor(-2 + 0 + 3000)", 0),
    ("float32", "tl.where(yes, x, y)", "x", 0),
    ("float32", "(exact - third) * 1e9", "(1 / 3 - torch.tensor(1 / 3).double()) * 1e9", 1),
    ("float32", "wide * wide", "torch.tensor(2**40)", 0),
    ("bfloat16", "tl.make_tensor_descriptor(xs, [9, 16], [16, 1], [16, 16], 'nan').load([0, 0])",
     "x.masked_fill(torch.arange(16)[:, None] >= 9, torch.nan)", 0),
]  # fmt: skip
LACKING = {
    "libdevice.j0(x)": "j0f of libdevice",
    "tl.inline_asm_elementwise('mov.b32 $0, $1;', '=f,f', [x], x.dtype, True, 1)": "inline_asm",
    "tl.atomic_add(xs + at, y)": "Unsupported data type",
}


@pytest.fixture(scope="module")
def distances():
    cases = [case[:3] for case in CASES]
    cases += [("bfloat16" if "atomic" in each else "float32", each, "x") for each in LACKING]
    command = [sys.executable, Path(__file__).with_name("interpreted.py"), json.dumps(cases)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return {case[1]: found for case, found in zip(cases, json.loads(done.stdout), strict=True)}


@pytest.mark.parametrize(("expression", "allowed"), [(case[1], case[3]) for case in CASES])
def test_an_expression_gives_what_pytorch_gives(distances, expression, allowed):
    assert isinstance(distances[expression], float), distances[expression]
    assert distances[expression] <= allowed


@pytest.mark.parametrize(("expression", "lack"), LACKING.items())
def test_what_the_interpreter_lacks_is_not_called_a_crash(distances, expression, lack):
    assert distances[expression].startswith("NeedsGpu")
    assert lack in distances[expression]
