"""Inside a sandbox: one call under PyTorch's profiler."""

import json
import tempfile
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile, record_function
from triton.compiler.compiler import CompiledKernel

from warpsmith.evaluators.loaded import own_libraries
from warpsmith.evaluators.occupancy import Multiprocessor
from warpsmith.evaluators.profile import Profile
from warpsmith.evaluators.spills import spilled_bytes
from warpsmith.evaluators.spying import receivers
from warpsmith.evaluators.timeline import WHOLE_CALL, Event, cpu_profile, gpu_profile


class Recording:
    def __init__(self, function: Callable[[], object], on_gpu: bool, memory: bool = False) -> None:
        self._on_gpu = on_gpu
        activities = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * on_gpu]
        with (
            receivers(CompiledKernel, "launch_metadata") as self._triton_kernels,
            profile(activities=activities, profile_memory=memory) as self._trace,
        ):
            with record_function(WHOLE_CALL):
                result = function()
            if on_gpu:
                torch.cuda.synchronize()
        del result  # only now, so that freeing it is no part of the call

    def profile(self) -> Profile | None:
        """Nothing if the trace cannot be read, which is no fault of the candidate's."""
        with suppress(Exception):
            if not self._on_gpu:
                return cpu_profile(self._events(), bool(own_libraries()))
            return gpu_profile(self._events(), Multiprocessor.at_hand(), self._spills())
        return None

    def peak_host_bytes(self) -> int:
        records = self._trace.profiler.kineto_results.events()
        changes = sorted((r.start_ns(), r.nbytes()) for r in records if r.name() == "[memory]")
        return max(accumulate((size for _, size in changes), initial=0))

    def _events(self) -> list[Event]:
        """Only the exported trace has the grids and the registers."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "trace.json")
            self._trace.export_chrome_trace(str(path))
            return list(json.loads(path.read_text(errors="replace"), strict=False)["traceEvents"])

    def _spills(self) -> dict[str, int]:
        with suppress(Exception):
            return spilled_bytes(self._triton_kernels)
        return {}
