"""Names this process's GPU to a sandbox, which must see no other and numbers them differently."""

import ctypes
import os
from contextlib import suppress
from pathlib import Path
from uuid import UUID

import pynvml

from warpsmith.errors import NoGpu

_CURE = "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."


def first_gpu() -> str:
    """The UUID of CUDA's device 0, with the prefix that NVIDIA's tools expect."""
    named = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0]
    if named.startswith("MIG-"):
        return named
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise NoGpu(f"The NVIDIA driver does not load ({error}). {_CURE}") from error
    device, identity = ctypes.c_int(), ctypes.create_string_buffer(16)
    if status := (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetUuid(identity, device)
    ):
        raise NoGpu(f"No GPU is visible (CUDA error {status}). {_CURE}")
    return f"GPU-{UUID(bytes=identity.raw)}"


def device_files(gpu: str) -> tuple[Path, ...]:
    """The driver's, and that GPU's own. Where NVML cannot tell which that is, every GPU's."""
    files = tuple(Path("/dev").glob("nvidia*"))
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        minor = pynvml.nvmlDeviceGetMinorNumber(pynvml.nvmlDeviceGetHandleByUUID(gpu))
        own = Path(f"/dev/nvidia{minor}")
        if own in files:
            return (own, *(f for f in files if not f.name.removeprefix("nvidia").isdigit()))
    return files
