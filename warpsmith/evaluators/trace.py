"""What the CUDA profiler saw on the GPU."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.profiler import ProfilerActivity, profile

CYCLES_PER_MICROSECOND = 2000  # a GPU's clock, rounded up

warnings.filterwarnings("ignore", ".*Profiler clears events")  # of cycles, which are unused


class ProfilerFailed(RuntimeError):
    def __init__(self) -> None:
        super().__init__("the CUDA profiler lost records. Is another profiler attached?")


class Activity(NamedTuple):
    """A kernel or a copy. Its times are in nanoseconds."""

    start: int
    end: int
    stream: int
    launch: int
    """Rises with the order in which the host asked for them."""
    is_spin: bool


def spin(microseconds: float) -> None:
    """Occupies the current stream, so that the host can queue work behind it."""
    torch.cuda._sleep(max(1, int(microseconds * CYCLES_PER_MICROSECOND)))


def traced(function: Callable[[], object]) -> list[Activity]:
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        function()
        torch.cuda.synchronize()
    return sorted(
        Activity(
            start=event.start_ns(),
            end=event.start_ns() + event.duration_ns(),
            stream=event.device_resource_id(),
            launch=event.correlation_id(),
            is_spin="spin_kernel" in event.name(),
        )
        for event in trace.profiler.kineto_results.events()
        if event.device_type().name == "CUDA" and not event.is_user_annotation()
    )
