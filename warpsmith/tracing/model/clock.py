"""How long each of a model's calls to PyTorch takes, in microseconds."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from warpsmith.errors import CannotTrace, InfraError
from warpsmith.evaluators.trace import ProfilerFailed, spin, traced
from warpsmith.tracing.model.scenario import Scenario
from warpsmith.tracing.recorder import Recorder

REPEATS = 3  # the shortest counts, since a disturbance only adds
MARGIN_SECONDS = 0.01  # the profiler drops what the GPU's clock puts outside its window


def time_calls(scenario: Scenario, calls: int, device: torch.device) -> list[float]:
    """One for each call, and a last for the kernels that were launched outside of them."""
    clock = _on_a_gpu if device.type == "cuda" else _on_a_cpu
    runs = []
    for _ in range(REPEATS):
        try:
            recorder, times = clock(scenario.prepare())
        except ProfilerFailed:
            continue
        if len(recorder.calls) != calls:
            raise CannotTrace(
                "The model does something else each time that it gets the same inputs. "
                "Capture one that keeps no state between its calls."
            )
        runs.append([times[n] for n in range(calls)] + [times[None]])
    if not runs:
        raise InfraError(f"The model could not be timed: {ProfilerFailed()}")
    return list(map(min, zip(*runs, strict=True)))


def _on_a_cpu(call: Callable[[], Any]) -> tuple[Recorder, dict[int | None, float]]:
    times: dict[int | None, float] = defaultdict(float)

    @contextmanager
    def around(place: int) -> Iterator[None]:
        start = time.perf_counter()
        yield
        times[place] = 1e6 * (time.perf_counter() - start)

    with Recorder(around=around) as recorder:
        call()
    return recorder, times


def _on_a_gpu(call: Callable[[], Any]) -> tuple[Recorder, dict[int | None, float]]:
    """Only the kernels count, as in a CUDA graph. A tiny one marks each call's start and end."""
    owners: list[int | None] = []

    @contextmanager
    def around(place: int) -> Iterator[None]:
        spin(0)
        owners.extend((place, None))
        try:
            yield
        finally:
            spin(0)

    def run() -> None:
        time.sleep(MARGIN_SECONDS)
        with recorder:
            call()
        torch.cuda.synchronize()
        time.sleep(MARGIN_SECONDS)

    recorder = Recorder(around=around)
    activities = sorted(traced(run), key=lambda each: each.launch)
    if sum(each.is_spin for each in activities) != len(owners):
        raise ProfilerFailed
    times: dict[int | None, float] = defaultdict(float)
    coming, owner = iter(owners), None
    for each in activities:
        if each.is_spin:
            owner = next(coming)
        else:
            times[owner] += (each.end - each.start) / 1000
    return recorder, times
