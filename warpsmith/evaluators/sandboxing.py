"""What a sandbox needs from this machine in order to build and run kernels."""

import os
import shutil
import sys
from pathlib import Path

from warpsmith.evaluators.device import Device
from warpsmith.evaluators.machine import optional_nvcc, require_compiler
from warpsmith.sandbox.policy import Policy

_PASSED_ON = ("CC", "CXX", "CUDA_HOME", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")


def kernel_policy(device: Device, cache: Path | None = None) -> Policy:
    """`cache` keeps torch.compile's work between runs. Only the baseline's sandbox gets one."""
    compilers = [Path(tool) for tool in (require_compiler(), optional_nvcc()) if tool]
    programs = [*compilers, *map(Path, filter(None, [shutil.which("ninja")]))]
    libraries = [Path(p) for p in os.environ.get("LD_LIBRARY_PATH", "").split(":") if p[:1] == "/"]
    folders = [Path(sys.executable).parent, *(program.parent for program in programs)]
    environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    environment |= {
        "PATH": os.pathsep.join(
            [*map(str, folders), "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"]
        ),
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)),
        # Threads that spin after their work would slow whichever process is timed next.
        "OMP_WAIT_POLICY": "PASSIVE",
        "OPENBLAS_NUM_THREADS": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        # These would be built in the scratch folder, at 10 s each time, and then thrown away.
        "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0",
    }
    if device.type == "cpu":
        environment |= {"OMP_NUM_THREADS": str(device.processors), "CUDA_VISIBLE_DEVICES": ""}
    if cache:
        environment["TORCHINDUCTOR_CACHE_DIR"] = str(cache)
    # A compiler reads its headers and helpers from beside the folder that it is in.
    toolkits = [compiler.resolve().parent.parent for compiler in compilers]
    return Policy(
        module="warpsmith.evaluators.runner",
        packages=("torch", "triton", "numpy", "pydantic"),
        readable=(*toolkits, *programs, *libraries),
        writable=(cache,) if cache else (),
        devices=tuple(Path("/dev").glob("nvidia*")) if device.type == "cuda" else (),
        environment=environment,
    )
