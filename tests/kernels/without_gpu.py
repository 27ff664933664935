"""Tries the library's Triton kernels, and prints what it finds as JSON.

Each way patches Triton for the whole process, so test_triton.py runs this as a script.
"""

import json
import os
import random
import re
import sys

import torch
import triton
from torch._subclasses.fake_tensor import FakeTensorMode
from triton.runtime.jit import JITFunction

from warpsmith.context.layout import placement
from warpsmith.context.module import load_module
from warpsmith.context.variant import Variant
from warpsmith.evaluators.binding import Form
from warpsmith.evaluators.case import draw_case
from warpsmith.evaluators.device import Device
from warpsmith.evaluators.evaluation import Task
from warpsmith.evaluators.interpreter import mend_interpreter
from warpsmith.evaluators.placing import allocate, write
from warpsmith.evaluators.rehearsal import stand_in_for
from warpsmith.evaluators.sizes import ranges_around, small_sizes
from warpsmith.kernels.catalog import library_kernels, op_names, read_target
from warpsmith.shipping.dispatch import Rule, _sizes_to_compile
from warpsmith.workers.pipeline import planned_calls

# Sizes that take another path through a kernel than small ones do.
OTHER_PATHS = {
    "rmsnorm": {"hidden": 1100},
    "linear": {"tokens": 67, "outputs": 51},
    "softmax": {"rows": 2, "columns": 96},
    "cross_entropy": {"rows": 2, "vocab": 96},
}
# Llama's keys, whose few tiles make a product split its depth by the number of tokens.
NARROW = {"tokens": 512, "inputs": 4096, "outputs": 1024}
ODD = {"softmax": "columns", "cross_entropy": "vocab", "linear": "outputs"}  # GPT-2 has 50,257


def interpreted(op, kernel):
    """The largest error, as a share of the tolerance."""
    context, narrow = (read_target(op, Variant(dtype=each)).load() for each in (None, "float16"))
    small = small_sizes(context, context.cpu_workloads[0].sizes)
    runs = [(context, small, kernel.CONFIGS), (narrow, small, kernel.CONFIGS[:2])]
    if op in OTHER_PATHS:
        runs.append((context, small | OTHER_PATHS[op], kernel.CONFIGS))
    return max(largest_error(op, kernel, *each) for each in runs)


def largest_error(op, kernel, context, sizes, configs):
    errors = []
    last = {name: tensor.layouts[-1] for name, tensor in context.inputs.items()}
    harsh = "typical" if op == "moe" else "peaked"  # whose products would overflow fp16
    generator = torch.Generator().manual_seed(0)
    for number, config in enumerate(configs):
        family, layouts = ("typical", context.timed_layouts) if number % 2 else (harsh, last)
        case = draw_case(context, sizes, family, generator, layouts=layouts)
        inputs = []
        for x, slot in zip(case.inputs, case.binding().inputs, strict=True):
            form = Form(shape=slot.shape, dtype=slot.dtype, layout=slot.layout, ragged=True)
            inputs.append(allocate(form, "cpu"))
            write(inputs[-1], x)
        result = kernel.run(*inputs, **config)
        errors.append(case.check(result if isinstance(result, tuple) else [result]))
    return max(errors)


def compiled(op, kernel):
    """The most shared memory that its first configuration takes on the op's workloads."""
    launched.clear()
    for forms in planned_calls(Task.of(read_target(op), "cuda", 1), with_probes=False):
        with FakeTensorMode(allow_non_fake_inputs=True):
            kernel.run(*(allocate(form, "cuda") for form in forms), **kernel.CONFIGS[0])
    return max(each.metadata.shared for each in launched)


def call(context, kernel, config, sizes, merged=1):
    """What may be a slice is one of `merged` parts."""
    inputs = []
    with FakeTensorMode(allow_non_fake_inputs=True):
        for tensor in context.inputs.values():
            shape = tensor.shape(sizes)
            strides, _ = placement("contiguous", shape, ragged=False)
            strides[0] *= merged if "sliced" in tensor.layouts and len(shape) > 1 else 1
            inputs.append(torch.empty_strided(shape, strides, dtype=tensor.dtype, device="cuda"))
        kernel.run(*inputs, **config)


def odd_code(op, kernel):
    """The kinds of load in the PTX of a configuration for many rows."""
    context, config = read_target(op).load(), kernel.CONFIGS[2 if op == "linear" else 0]
    launched.clear()
    call(context, kernel, config, {**context.workloads[-1].sizes, ODD[op]: 50257})
    text = "".join(each.asm["ptx"] for each in launched)
    return sorted(set(re.findall(r"ld\.global\S*\.v4|cp\.async\.bulk\.tensor", text)))


def stalls(op, kernel):
    """The calls within a winner's widest ranges that would compile after warmup()."""
    context = read_target(op).load()
    workloads = [context.workloads[-1].sizes]
    if "outputs" in context.axes:
        workloads.append(NARROW)
    return [stall for each in workloads for stall in stalls_around(context, kernel, each)]


def stalls_around(context, kernel, workload):
    variants, found, draw = set(), [], random.Random(0)
    # A true result skips the compiling.
    triton.knobs.runtime.jit_cache_hook = lambda fn, key, **_: not variants.add((fn.name, key))
    ranges = next(ranges_around(context, workload, set(context.workloads[0].sizes)))
    for config in kernel.CONFIGS[1], kernel.CONFIGS[-1]:
        variants.clear()
        for sizes in _sizes_to_compile(Rule("", workload, ranges, "", config, ())):
            call(context, kernel, config, sizes)
        for _ in range(40):
            sizes = {
                a: round(low * (top / low) ** draw.random()) for a, (low, top) in ranges.items()
            }
            calls = [(sizes, 1), (workload, draw.randint(2, 9))]
            for sizes, merged in calls:
                known = len(variants)
                call(context, kernel, config, sizes, merged)
                found += [(config, sizes, merged)] * (len(variants) > known)
    return found


def each_kernel(attempt, ops):
    found = {}
    for op in ops:
        try:
            source = library_kernels(op)["triton"].source
            found[op] = attempt(op, load_module(source, f"{op}_triton.py"))
        except Exception as error:
            found[op] = repr(error)
    print(json.dumps(found))


if sys.argv[1] == "interpreted":
    mend_interpreter()
else:
    stand_in_for(Device.model_validate_json(sys.argv[2]))
    del os.environ["TRITON_STORE_BINARY_ONLY"]
    launched, compile_only = [], JITFunction.run
    JITFunction.run = lambda *a, **k: launched.append(compile_only(*a, **k))
each_kernel(globals()[sys.argv[1]], ODD if sys.argv[1] == "odd_code" else op_names())
