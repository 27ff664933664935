"""Triton without a GPU: each launch is compiled for one, and then interpreted on the CPU."""

from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from warpsmith.kernels.toolchain import ARCHITECTURE_WITHOUT_GPU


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
    def patch_tensor(tensor: Any, patches: Any) -> None:
        patch_as_usual(tensor, patches)
        # Triton 3.6 calls int() on an array here, which NumPy 2.4 refuses.
        patches.set_attr(tensor, "__index__", lambda scalar: int(scalar.handle.data.item()))

    def convert(data: Any, source: Any, target: Any, rounding: Any) -> Any:
        """Triton's own does not round to the nearest even value, or saturate, as a GPU does."""
        if (source, target) != (triton.language.float32, triton.language.float8e4nv):
            return convert_as_usual(data, source, target, rounding)
        most = torch.finfo(torch.float8_e4m3fn).max
        return (
            torch.tensor(data).clamp(-most, most).to(torch.float8_e4m3fn).view(torch.uint8).numpy()
        )

    def combine(builder: Any, left: Any, right: Any, operation: Any) -> Any:
        """Triton gives a comparison its operands' type, so a scalar one spreads to no mask."""
        result = combine_as_usual(builder, left, right, operation)
        if result.data.dtype == bool:
            result.dtype = triton.language.int1
        return result

    combine_as_usual = interpreter.InterpreterBuilder.binary_op
    interpreter.InterpreterBuilder.binary_op = combine
    patch_as_usual, convert_as_usual = interpreter._patch_lang_tensor, interpreter._convert_float
    interpreter._patch_lang_tensor, interpreter._convert_float = patch_tensor, convert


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
            interpreter.InterpretedFunction(kernel.fn).run(
                *args, grid=grid, warmup=warmup, **kwargs
            )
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
