"""Times a function with cold caches. In a sandbox, what this reports is only a claim."""

import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from statistics import fmean, median

import torch

from warpsmith.context.constraints import Objective
from warpsmith.evaluators.driver import private_stream, unpin_cache_lines
from warpsmith.evaluators.evaluation import Timing
from warpsmith.evaluators.memory import wait_for
from warpsmith.evaluators.trace import ProfilerFailed, spin, traced

CALLS = 11  # behind a time that ranks candidates
CACHE_MULTIPLE = {"cpu": 2, "cuda": 4}  # replacement is not strictly least-recently-used
MAX_EVICTION_BYTES = 512 << 20
SHORTEST_GATE_MICROSECONDS = 1000
LONGEST_GATE_MICROSECONDS = 20_000
PROFILER_ATTEMPTS = 3
UNCOUNTED = (None,) * 3  # the calls on the clock that is only reported

Before = Callable[[int | None], None]
"""Untimed work ahead of each call. It gets the call's number, if that call counts."""


class Stopwatch:
    def __init__(self, device_type: str, cache_bytes: int) -> None:
        self._device_type, self._on_gpu = device_type, device_type == "cuda"
        size = min(CACHE_MULTIPLE[device_type] * cache_bytes, MAX_EVICTION_BYTES)
        self._filler = torch.ones(size // 4, device=device_type)
        self._stream = private_stream() if self._on_gpu else None

    def time(
        self,
        function: Callable[[], object],
        calls: int,
        before: Before = lambda _: None,
        objective: Objective = "device",
    ) -> Timing:
        by_wall = objective == "wall" or not self._on_gpu
        spans = walls = [
            self._wall(function, before, number)
            for number in (range(calls) if by_wall else UNCOUNTED)
        ]
        if self._on_gpu:
            numbers = UNCOUNTED if by_wall else range(calls)
            # If nothing ran on the GPU, the time was spent on the host.
            spans = self._spans(function, before, numbers, median(walls)) or walls
        counted = walls if by_wall else spans
        return Timing(
            time=median(counted), mean=fmean(counted), device=median(spans), wall=median(walls)
        )

    def evict(self) -> None:
        if self._on_gpu:
            unpin_cache_lines()
        self._filler.sum()  # reading leaves no dirty lines for the timed call to write back

    def _wall(self, function: Callable[[], object], before: Before, number: int | None) -> float:
        before(number)
        self.evict()
        wait_for(self._device_type)
        start = time.perf_counter_ns()
        function()
        wait_for(self._device_type)
        return (time.perf_counter_ns() - start) / 1000

    def _spans(
        self,
        function: Callable[[], object],
        before: Before,
        numbers: Sequence[int | None],
        wall: float,
    ) -> list[float]:
        """Each call's time on the GPU, over all streams but the stopwatch's own.

        A call waits behind a gate, a kernel that spins while Python queues the call's kernels.
        """

        def gated_calls() -> None:
            assert self._stream is not None
            for number in numbers:
                with torch.cuda.stream(self._stream):
                    before(number)
                    self.evict()
                    spin(min(max(2 * wall, SHORTEST_GATE_MICROSECONDS), LONGEST_GATE_MICROSECONDS))
                torch.cuda.current_stream().wait_stream(self._stream)
                function()
                torch.cuda.synchronize()

        for _ in range(PROFILER_ATTEMPTS):
            activities = traced(gated_calls)
            ours = activities[0].stream if activities else None
            gates = [each.start for each in activities if each.stream == ours and each.is_spin]
            if len(gates) == len(numbers):
                break
        else:
            raise ProfilerFailed
        spans: dict[int, tuple[int, int]] = {}
        for each in activities:
            if each.stream != ours:
                call = bisect_right(gates, each.start)
                first, last = spans.get(call, (each.start, each.end))
                spans[call] = (first, max(last, each.end))
        return [(last - first) / 1000 for first, last in spans.values()]
