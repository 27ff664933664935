"""What devices this machine has."""

import os
import platform
import socket
from collections import Counter
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil
import pynvml
import torch

from warpsmith.errors import NoGpu, WarpsmithError
from warpsmith.evaluators.device import Device, DeviceType
from warpsmith.evaluators.offer import UNKNOWN_GPU, Offer
from warpsmith.evaluators.sandboxing import optional_nvcc, require_compiler
from warpsmith.kernels.toolchain import device_kind
from warpsmith.sandbox.isolation import choose_isolation

ASSUMED_CACHE_BYTES = 64 << 20  # where the system does not say, err on the large side


def resolve_device_type(asked: DeviceType | None) -> DeviceType:
    if asked == "cpu":
        return asked
    if torch.cuda.is_available():
        return "cuda"
    if asked == "cuda":
        raise NoGpu(f"{why_no_gpu()} Or use --device cpu.")
    return "cpu"


def why_no_gpu() -> str:
    if torch.version.cuda is None:
        return (
            f"No GPU is usable, because torch {torch.__version__} was built without CUDA. "
            "On a machine with an NVIDIA GPU, install a CUDA build of torch."
        )
    return "No GPU is visible. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."


def named_gpus() -> int:
    """Unless the user names them, only the first: the others may be someone else's."""
    if not torch.cuda.is_available():
        return 0
    return torch.cuda.device_count() if "CUDA_VISIBLE_DEVICES" in os.environ else 1


def offers_here(gpus: int) -> list[Offer]:
    """The first `gpus` GPUs and the CPU. This opens no CUDA context, and so holds no memory."""
    node, problem = socket.gethostname(), _obstacle()
    visible = min(gpus, torch.cuda.device_count()) if gpus and torch.cuda.is_available() else 0
    devices = [*(describe_device("cuda", n) for n in range(visible)), describe_device("cpu")]
    counts = Counter(device.kind for device in devices)
    offers = [
        Offer(
            node=node,
            type=device.type,
            kind=kind,
            count=counts[kind],
            versions=device.versions,
            problem=problem,
        )
        for kind, device in {device.kind: device for device in devices}.items()
    ]
    if visible < gpus:
        unseen = Offer(node=node, type="cuda", kind=UNKNOWN_GPU, count=gpus - visible)
        offers.append(unseen.model_copy(update={"problem": why_no_gpu()}))
    return offers


def describe_device(device_type: DeviceType, index: int = 0) -> Device:
    versions = {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "triton": version("triton"),
    }
    if device_type == "cpu":
        return Device(
            type="cpu",
            kind=device_kind(torch.device("cpu")),
            identity="cpu",
            architecture=f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
            processors=torch.get_num_threads(),
            memory_bytes=psutil.virtual_memory().total,
            cache_bytes=_last_level_cache(),
            languages=("cpp",),
            versions=versions,
        )
    gpu: Any = torch.cuda.get_device_properties(index)  # its stub lacks the shared memory
    return Device(
        type="cuda",
        kind=gpu.name,
        identity=f"GPU-{gpu.uuid}",
        architecture=f"sm_{gpu.major}{gpu.minor}",
        processors=gpu.multi_processor_count,
        memory_bytes=gpu.total_memory,
        cache_bytes=gpu.L2_cache_size,
        shared_bytes=gpu.shared_memory_per_block_optin,
        languages=("triton", "cuda") if optional_nvcc() else ("triton",),
        versions={**versions, "cuda": str(torch.version.cuda), **_driver_version()},
    )


def _obstacle() -> str:
    try:
        require_compiler()
        choose_isolation()
    except WarpsmithError as error:
        return str(error)
    return ""


def _driver_version() -> dict[str, str]:
    try:
        pynvml.nvmlInit()
        return {"driver": str(pynvml.nvmlSystemGetDriverVersion())}
    except pynvml.NVMLError:  # a container may be given CUDA without NVML
        return {}


def _last_level_cache() -> int:
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    kibibytes = [int(size.read_text().strip().removesuffix("K")) for size in sizes]
    return max(kibibytes) << 10 if kibibytes else ASSUMED_CACHE_BYTES
