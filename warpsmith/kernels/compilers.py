"""Finds the compilers. Exported files embed this, so it imports only the stdlib."""

import os
import shutil
from pathlib import Path


class CompilerNotFound(RuntimeError):
    pass


def find_cxx() -> str:
    named = os.environ.get("CXX")
    if path := shutil.which(named or "g++"):
        return path
    raise CompilerNotFound(
        f"CXX names {named!r}, which is not a program. Point it at a C++ compiler, or unset it."
        if named
        else "No C++ compiler was found. Install g++ (`apt install g++`), or set CXX."
    )


def find_nvcc() -> str:
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
    if path := shutil.which(toolkit / "bin" / "nvcc") or shutil.which("nvcc"):
        return path
    raise CompilerNotFound("nvcc was not found. Install the CUDA toolkit, or set CUDA_HOME.")
