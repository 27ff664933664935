"""Builds CUDA C++ as KernelBench demands, through PyTorch's extension builder.

A ModelNew embeds this, so it imports only the stdlib, torch and the other embedded modules.
"""

import ctypes
import hashlib
import re
import shlex

from torch.utils.cpp_extension import COMMON_NVCC_FLAGS, load_inline

from warpsmith.kernels.toolchain import Toolchain


class ExtensionToolchain(Toolchain):
    def _build(self, command: list[str], filename: str, source: str) -> ctypes.CDLL:
        if not filename.endswith(".cu"):
            return super()._build(command, filename, source)
        for name, text in self._headers.items():
            source = text.join(re.split(rf'#\s*include\s*[<"]{re.escape(name)}[>"]', source))
        # PyTorch turns off the operators of 16-bit floats, which the kernel was judged with.
        flags = [f"-U{flag[2:]}" for flag in COMMON_NVCC_FLAGS if flag.startswith("-D")]
        flags += [shlex.quote(flag).replace("$", "$$") for flag in command[1:]]  # for ninja
        links = [flag for flag in flags if re.match(r"'?-(L|l(?!ineinfo))", flag)]
        path = load_inline(
            f"kernel_{hashlib.sha256(repr((flags, source)).encode()).hexdigest()[:16]}",
            cpp_sources="",
            cuda_sources=source,
            extra_cuda_cflags=flags,
            extra_ldflags=links,
            is_python_module=False,
            no_implicit_headers=True,
        )
        return ctypes.CDLL(path)
