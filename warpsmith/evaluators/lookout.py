"""Keeps only the timings during which a GPU was at full speed and no one else's."""

import time
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from statistics import median
from typing import TypeVar

import pynvml
import torch

from warpsmith.errors import Disturbed
from warpsmith.evaluators.device import Device
from warpsmith.evaluators.trace import spin

T = TypeVar("T")

PATIENCE_SECONDS = 20.0
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.02, 1.0
# Processes take turns on a GPU in slices of about 2 ms, so a look lasts more than two of them.
SPINS, SPIN_MICROSECONDS = 20, 250
GAP_MILLISECONDS = 0.2
LOOKS_TO_CLEAR = 50
POWER_RETRIES = 2

SHARED = "another process is using the GPU"
HOT = "the GPU is too hot, and throttles"
_SLOWDOWNS = {
    pynvml.nvmlClocksThrottleReasonSwThermalSlowdown: HOT,
    pynvml.nvmlClocksThrottleReasonHwThermalSlowdown: HOT,
    pynvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown: "the GPU's power supply throttles it",
    pynvml.nvmlClocksThrottleReasonHwSlowdown: "the GPU's hardware throttles it",
}


class Shared(Disturbed):
    pass


def slowdown(reasons: int) -> str | None:
    """From NVML's bits. Idle clocks and clocks that the owner has set are no slowdown."""
    return next((text for bit, text in _SLOWDOWNS.items() if reasons & bit), None)


class Lookout:
    """One for each task, since it learns whether that task alone reaches the power limit."""

    def __init__(self, device: Device) -> None:
        self._on_gpu = device.type == "cuda"
        self._draws_full_power = False
        self._handle = None
        if self._on_gpu:
            with suppress(pynvml.NVMLError):  # some virtual GPUs have no counters
                pynvml.nvmlInit()
                self._handle = pynvml.nvmlDeviceGetHandleByUUID(device.identity)

    def steady(self, measure: Callable[[], T]) -> T:
        """Measures until nothing has disturbed it."""
        if not self._on_gpu:
            return measure()
        waited, pause, capped = 0.0, FIRST_PAUSE_SECONDS, 0
        while True:
            if not (cause := self._look()):
                heat, power = self._throttled_times()
                result = measure()
                later_heat, later_power = self._throttled_times()
                cause = HOT if later_heat > heat else self._look()
                # A power limit that a pause does not cure is part of how fast this work runs.
                capped += later_power > power
                self._draws_full_power |= capped > POWER_RETRIES
                if not cause and (later_power == power or self._draws_full_power):
                    return result
            time.sleep(pause)
            waited += pause
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
            if cause and waited > PATIENCE_SECONDS:
                raise (Shared if cause == SHARED else Disturbed)(
                    f"No timing can be trusted, because {cause}. Check `nvidia-smi`, "
                    "and try again later or name another GPU in CUDA_VISIBLE_DEVICES."
                )

    def is_shared(self, looks: int = 1) -> bool:
        """By the gaps in our own work. NVML's process numbers mean nothing inside a container."""
        return any(_has_gap() for _ in range(looks))

    def _look(self) -> str | None:
        with suppress(pynvml.NVMLError):
            if self._handle and (
                cause := slowdown(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(self._handle))
            ):
                return cause
        return SHARED if self.is_shared() else None

    def _throttled_times(self) -> tuple[int, int]:
        """How long the GPU has been held back so far, by heat and by its power limit."""
        with suppress(pynvml.NVMLError):
            if self._handle:
                heat, power = (
                    pynvml.nvmlDeviceGetViolationStatus(self._handle, policy).violationTime
                    for policy in (pynvml.NVML_PERF_POLICY_THERMAL, pynvml.NVML_PERF_POLICY_POWER)
                )
                return heat, power
        return 0, 0


def _has_gap() -> bool:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(SPINS)]
    for event in events:
        spin(SPIN_MICROSECONDS)
        event.record()
    events[-1].synchronize()
    steps = [before.elapsed_time(after) for before, after in pairwise(events)]
    return bool(max(steps) > 1.5 * median(steps) + GAP_MILLISECONDS)
