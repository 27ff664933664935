"""Triton without a GPU: each launch is compiled for one, and then interpreted on the CPU."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction, KernelInterface

from warpsmith.evaluators.kernel_syntax import mend_syntax, scalar
from warpsmith.evaluators.libdevice import mend_libdevice
from warpsmith.evaluators.narrow_floats import mend_narrow_floats
from warpsmith.kernels.toolchain import ARCHITECTURE_WITHOUT_GPU, NeedsGpu


class AbsentGpu:
    """As much of a Triton driver as compiling needs."""

    def __init__(self, capability: tuple[int, int]) -> None:
        self._capability = capability

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_current_target(self) -> GPUTarget:
        major, minor = self._capability
        return GPUTarget("cuda", 10 * major + minor, 32)

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cpu")


def mend_interpreter() -> None:
    # Methods such as x.sum() and x.exp(), which only the compiler knows how to call.
    methods = {
        name: lambda *args, _name=name, **kwargs: vars(tl)[_name](*args, **kwargs)
        for name, member in vars(tl.tensor).items()
        if isinstance(member, KernelInterface) or tl.core.is_builtin(vars(tl.math).get(name))
    }

    def patch_tensor(tensor: Any, patches: Any) -> None:
        patch_as_usual(tensor, patches)
        # Triton 3.6 calls int() on an array here, which NumPy 2.4 refuses.
        patches.set_attr(tensor, "__index__", lambda x: int(x.handle.data.item()))
        for name, method in methods.items():
            patches.set_attr(tensor, name, method)

    def combine(builder: Any, left: Any, right: Any, operation: Any) -> Any:
        """Triton gives a comparison its operands' type, so a scalar one spreads to no mask."""
        result = combine_as_usual(builder, left, right, operation)
        if result.data.dtype == bool:
            result.dtype = tl.int1
        return result

    def take(argument: Any) -> Any:
        """Left a Python float, it would take the dtype of whatever it meets, and not fp32."""
        if isinstance(argument, float | bool):
            return scalar(argument, tl.float32 if isinstance(argument, float) else tl.int1)
        return take_as_usual(argument)

    def check_axis(operation: Any, shape: Any, axis: int | None) -> None:
        """With a function of the kernel's own, a negative axis would match no dimension."""
        check_as_usual(operation, shape, axis)
        operation.axis = axis if axis is None or axis >= 0 else axis + len(shape)

    take_as_usual, interpreter._implicit_cvt = interpreter._implicit_cvt, take
    builder = interpreter.InterpreterBuilder
    combine_as_usual, builder.binary_op = builder.binary_op, combine
    builder.create_minnumf = lambda self, x, y: self.binary_op(x, y, np.fmin)  # a NaN loses
    builder.create_maxnumf = lambda self, x, y: self.binary_op(x, y, np.fmax)
    along_an_axis = interpreter.ReduceScanOpInterface
    check_as_usual, along_an_axis.check_axis = along_an_axis.check_axis, check_axis
    patch_as_usual, interpreter._patch_lang_tensor = interpreter._patch_lang_tensor, patch_tensor
    # It computes each of these in full fp32.
    precisions = ("ieee", "tf32", "tf32x3", "bf16x3", "bf16x6")
    options = interpreter.interpreter_builder.options
    interpreter.interpreter_builder.options = replace(
        options, allowed_dot_input_precisions=precisions
    )
    mend_narrow_floats()
    mend_libdevice()
    mend_syntax()


def _interpret(kernel: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    bound = kernel.signature.bind(*args, **{k: kwargs[k] for k in kwargs if k in kernel.arg_names})
    bound.apply_defaults()
    values = bound.arguments
    sizes = tuple(grid(values) if callable(grid) else grid)
    for parameter in kernel.params:
        if parameter.annotation_type and isinstance(values[parameter.name], int | float):
            dtype = tl.str_to_ty(parameter.annotation_type, None)
            values[parameter.name] = scalar(values[parameter.name], dtype)
    try:
        interpreted = interpreter.InterpretedFunction(kernel.fn)
        interpreted.run(*bound.args, grid=sizes, warmup=False, **bound.kwargs)
    except interpreter.InterpreterError as error:  # the compiler found no fault in it
        raise NeedsGpu(f"Triton's interpreter cannot run it: {error}") from error


class Interpreter:
    """Takes over every Triton kernel in this process.

    TRITON_INTERPRET would do half of this, but it must be set before Triton is imported and then
    rules out compiling.
    """

    def __init__(self) -> None:
        self.was_used = False
        triton.runtime.driver.set_active(AbsentGpu(ARCHITECTURE_WITHOUT_GPU))
        compile_only = JITFunction.run

        def run(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
            self.was_used = True
            compiled = compile_only(kernel, *args, grid=grid, warmup=True, **kwargs)
            if not warmup:
                _interpret(kernel, grid, args, kwargs)
            return compiled

        def call(function: Any, *args: Any, **kwargs: Any) -> Any:
            # Triton's own call leaves its language patched, which would break the next compile.
            patches = interpreter._patch_lang(function.fn)
            try:
                return interpreter.InterpretedFunction(function.fn).rewrite()(*args, **kwargs)
            finally:
                patches.restore()

        mend_interpreter()
        JITFunction.run = run
        JITFunction.__call__ = call
        Autotuner._bench = lambda *args, **kwargs: [0.0] * 3  # so the first configuration is taken
