"""What a sandbox needs from this machine in order to build and run kernels."""

import os
import shutil
import sys
from pathlib import Path

from warpsmith.errors import MissingCompiler
from warpsmith.evaluators.device import DeviceType
from warpsmith.home import home
from warpsmith.kernels.compilers import CompilerNotFound, find_cxx, find_nvcc
from warpsmith.sandbox.gpu import device_files, first_gpu
from warpsmith.sandbox.policy import Policy
from warpsmith.sandbox.sandbox import Sandbox

_PASSED_ON = ("CC", "CXX", "CUDA_HOME", "OMP_NUM_THREADS")


def require_compiler() -> str:
    """torch.compile needs it on a CPU, and Triton needs it for its launchers on a GPU."""
    try:
        return find_cxx()
    except CompilerNotFound as error:
        raise MissingCompiler(str(error)) from error


def optional_nvcc() -> str | None:
    try:
        return find_nvcc()
    except CompilerNotFound:
        return None


def start_sandboxes(device_type: DeviceType) -> tuple[Sandbox, Sandbox]:
    """One for candidates and one for the baseline. They load while the caller imports torch."""
    cache = home("cache", "inductor")
    return Sandbox(kernel_policy(device_type)), Sandbox(kernel_policy(device_type, cache))


def kernel_policy(device_type: DeviceType, cache: Path | None = None) -> Policy:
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
        # Inductor's own pool stays off. On a GPU the baseline has precompilers in its place.
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        # These would be built in the scratch folder, at 10 s each time, and then thrown away.
        "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0",
    }
    gpu = environment["CUDA_VISIBLE_DEVICES"] = first_gpu() if device_type == "cuda" else ""
    if cache:
        environment["TORCHINDUCTOR_CACHE_DIR"] = str(cache)
    # A compiler reads its headers and helpers from beside the folder that it is in.
    toolkits = [compiler.resolve().parent.parent for compiler in compilers]
    return Policy(
        module=f"warpsmith.evaluators.{'baseline_runner' if cache else 'runner'}",
        packages=("torch", "triton", "numpy", "pydantic"),
        readable=(*toolkits, *programs, *libraries),
        writable=(cache,) if cache else (),
        devices=device_files(gpu) if gpu else (),
        gpu=gpu,
        environment=environment,
    )
