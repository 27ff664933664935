"""The local memory of a candidate's own kernels, which the profiler does not report."""

import re
import shutil
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import triton

from warpsmith.evaluators.loaded import has_gpu_code, own_libraries
from warpsmith.evaluators.naming import demangled

WORD_BYTES = 4
DUMP_SECONDS = 5
_USAGE = re.compile(r"Function (\S+):\s+REG:\d+ STACK:(\d+) SHARED:\d+ LOCAL:(\d+)")


def spilled_bytes(triton_kernels: Iterable[Any]) -> dict[str, int]:
    """By demangled name. Triton's are given, since its cache holds many of each name."""
    found: dict[str, int] = {}
    for library in filter(has_gpu_code, own_libraries()):
        found |= spills_in(library)
    return found | {kernel.name: WORD_BYTES * kernel.n_spills for kernel in triton_kernels}


@cache
def spills_in(binary: Path) -> dict[str, int]:
    with suppress(OSError, RuntimeError, subprocess.SubprocessError):
        # Triton's may be older than the nvcc that built the file.
        program = shutil.which("cuobjdump") or triton.knobs.nvidia.cuobjdump.path
        dump = subprocess.run(
            [program, "-res-usage", binary], capture_output=True, timeout=DUMP_SECONDS
        )
        usages = _USAGE.findall(dump.stdout.decode(errors="replace"))
        return {demangled(symbol): int(stack) + int(local) for symbol, stack, local in usages}
    return {}
