"""Tries the library's Triton kernels, and prints what it finds as JSON.

Both ways patch Triton for the whole process, so test_triton.py runs this as a script.
"""

import json
import os
import sys

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from triton.runtime.jit import JITFunction

from warpsmith.context.module import load_module
from warpsmith.context.variant import Variant
from warpsmith.evaluators.binding import Form
from warpsmith.evaluators.case import draw_case
from warpsmith.evaluators.device import Device
from warpsmith.evaluators.evaluation import Task
from warpsmith.evaluators.interpreter import mend_interpreter
from warpsmith.evaluators.placing import allocate, write
from warpsmith.evaluators.rehearsal import stand_in_for
from warpsmith.evaluators.sizes import small_sizes
from warpsmith.kernels.catalog import library_kernels, op_names, read_target
from warpsmith.workers.pipeline import planned_calls


def interpreted(op, kernel):
    """The largest error, as a share of the tolerance. The interpreter is wrong about bf16."""
    context = read_target(op, Variant(dtype="float16")).load()
    sizes, errors = small_sizes(context, context.cpu_workloads[0].sizes), []
    last = {name: tensor.layouts[-1] for name, tensor in context.inputs.items()}
    harsh = "typical" if op == "moe" else "peaked"  # whose products would overflow fp16
    generator = torch.Generator().manual_seed(0)
    for number, config in enumerate(kernel.CONFIGS):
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


def each_kernel(attempt):
    found = {}
    for op in op_names():
        try:
            source = library_kernels(op)["triton"].source
            found[op] = attempt(op, load_module(source, f"{op}_triton.py"))
        except Exception as error:
            found[op] = repr(error)
    return found


if os.environ.get("TRITON_INTERPRET"):
    mend_interpreter()
    print(json.dumps(each_kernel(interpreted)))
else:
    stand_in_for(Device.model_validate_json(sys.argv[1]))
    launched, compile_only = [], JITFunction.run
    JITFunction.run = lambda *a, **k: launched.append(compile_only(*a, **k))
    print(json.dumps(each_kernel(compiled)))
