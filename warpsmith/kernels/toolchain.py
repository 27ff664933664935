"""Builds C++ and CUDA C++ behind a C interface, which takes a second and not torch's half minute.

Exported files embed this, so it imports only the stdlib, torch and the other embedded modules.
"""

import ctypes
import hashlib
import os
import platform
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch

from warpsmith.kernels.compilers import find_cxx, find_nvcc

DTYPE_CODES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}
ARCHITECTURE_WITHOUT_GPU = (9, 0)

# Each library links its own CUDA runtime, so torch would never see its launch errors.
_LAST_ERROR = """
extern "C" const char* last_cuda_error() {
  cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
"""


class CompileError(RuntimeError):
    def __init__(self, output: str, source: str) -> None:
        super().__init__(output)
        self.source = source


class NeedsGpu(RuntimeError):
    pass


def device_kind(device: torch.device) -> str:
    """The product name of a processor. Times and native code hold for one kind only."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


class Library:
    """The `extern "C"` functions of one source file, as attributes. They return nothing."""

    def __init__(self, code: ctypes.CDLL, on_gpu: bool) -> None:
        self._code = code
        self._on_gpu = on_gpu
        if on_gpu:
            code.last_cuda_error.restype = ctypes.c_char_p

    def __getattr__(self, name: str) -> Callable[..., None]:
        function = self._code[name]

        def call(*arguments: object) -> None:
            function(*map(_to_c, arguments))

        def launch(*arguments: object) -> None:
            if not any(isinstance(a, torch.Tensor) and a.is_cuda for a in arguments):
                raise NeedsGpu(f"{name} is CUDA C++, but none of its tensors is on a GPU")
            stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
            function(*map(_to_c, arguments), stream)
            if error := self._code.last_cuda_error():
                raise RuntimeError(f"CUDA error in {name}: {error.decode()}")

        vars(self)[name] = bound = launch if self._on_gpu else call
        return bound


def _to_c(argument: object) -> object:
    if isinstance(argument, torch.Tensor):
        return ctypes.c_void_p(argument.data_ptr())
    if isinstance(argument, int):
        return ctypes.c_int64(argument)
    if isinstance(argument, float):
        return ctypes.c_double(argument)
    if isinstance(argument, torch.dtype) and argument in DTYPE_CODES:
        return ctypes.c_int64(DTYPE_CODES[argument])
    raise TypeError(f"native code takes tensors, ints, floats and float dtypes, not {argument!r}")


class Toolchain:
    """What a candidate's build(toolchain) receives."""

    def __init__(
        self, headers: Mapping[str, str], capability: tuple[int, int] | None = None
    ) -> None:
        """CUDA C++ is built for `capability`, or else for the GPU at hand."""
        self._headers = headers
        self._capability = capability

    def cpp(self, source: str, flags: Sequence[str] = ()) -> Library:
        options = ["-std=c++17", "-O3", "-march=native", "-fopenmp", "-fPIC", *flags]
        return Library(self._build([find_cxx(), *options], "kernel.cpp", source), on_gpu=False)

    def cuda(self, source: str, flags: Sequence[str] = ()) -> Library:
        at_hand = torch.cuda.get_device_capability() if torch.cuda.is_available() else None
        major, minor = self._capability or at_hand or ARCHITECTURE_WITHOUT_GPU
        target = f"{major}{minor}{'a' if major >= 9 else ''}"  # "a" unlocks wgmma and its kin
        options = ["-std=c++17", "-O3", f"-gencode=arch=compute_{target},code=sm_{target}"]
        command = [find_nvcc(), *options, "-Xcompiler=-fPIC", *flags]
        return Library(self._build(command, "kernel.cu", source + _LAST_ERROR), on_gpu=True)

    def _build(self, command: list[str], filename: str, source: str) -> ctypes.CDLL:
        files = {**self._headers, filename: source}
        key = repr((command, files, device_kind(torch.device("cpu"))))
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "warpsmith"
        built = cache / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.so"
        if not built.exists():
            cache.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache) as folder:
                for name, text in files.items():
                    Path(folder, name).write_text(text, encoding="utf-8")
                result = subprocess.run(
                    [command[0], filename, *command[1:], "-I.", "-shared", "-o", "kernel.so"],
                    cwd=folder,
                    capture_output=True,
                    errors="replace",
                )
                if result.returncode:
                    raise CompileError(
                        result.stderr + result.stdout, source.removesuffix(_LAST_ERROR)
                    )
                Path(folder, "kernel.so").replace(built)  # whole or not at all
        return ctypes.CDLL(str(built))
