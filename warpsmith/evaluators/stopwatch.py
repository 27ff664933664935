"""Times a function with cold caches. In a sandbox, what this reports is only a claim."""

import time
from bisect import bisect_right
from collections.abc import Callable
from statistics import median

import torch
from torch.profiler import ProfilerActivity, profile

from warpsmith.evaluators.driver import unpin_cache_lines
from warpsmith.evaluators.evaluation import Timing

CACHE_MULTIPLE = {"cpu": 2, "cuda": 4}  # replacement is not strictly least-recently-used
MAX_EVICTION_BYTES = 512 << 20
GATE_CYCLES_PER_MICROSECOND = 2000  # a GPU's clock, rounded up
SHORTEST_GATE_MICROSECONDS = 1000
LONGEST_GATE_MICROSECONDS = 20_000
PROFILER_ATTEMPTS = 3
WALL_CALLS = 3

Before = Callable[[int | None], None]
"""Untimed work ahead of each call. It gets the call's number, if that call counts."""


class ProfilerFailed(RuntimeError):
    pass


class Stopwatch:
    def __init__(self, device_type: str, cache_bytes: int) -> None:
        self._on_gpu = device_type == "cuda"
        size = min(CACHE_MULTIPLE[device_type] * cache_bytes, MAX_EVICTION_BYTES)
        self._filler = torch.ones(size // 4, device=device_type)
        self._stream = torch.cuda.Stream() if self._on_gpu else None

    def time(
        self, function: Callable[[], object], calls: int, before: Before = lambda _: None
    ) -> Timing:
        """The median over some calls."""
        if not self._on_gpu:
            wall = median(self._wall(function, before, number) for number in range(calls))
            return Timing(device=wall, wall=wall)
        wall = median(self._wall(function, before) for _ in range(WALL_CALLS))
        gate = min(max(2 * wall, SHORTEST_GATE_MICROSECONDS), LONGEST_GATE_MICROSECONDS)
        for _ in range(PROFILER_ATTEMPTS):
            if spans := self._spans(function, before, calls, gate):
                return Timing(device=median(spans), wall=wall)
        raise ProfilerFailed("the CUDA profiler recorded nothing. Is another profiler attached?")

    def _evict(self) -> None:
        if self._on_gpu:
            unpin_cache_lines()
        self._filler.sum()  # reading leaves no dirty lines for the timed call to write back

    def _wait(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize()

    def _wall(
        self, function: Callable[[], object], before: Before, number: int | None = None
    ) -> float:
        before(number)
        self._evict()
        self._wait()
        start = time.perf_counter_ns()
        function()
        self._wait()
        return (time.perf_counter_ns() - start) / 1000

    def _spans(
        self, function: Callable[[], object], before: Before, calls: int, gate: float
    ) -> list[float]:
        """Each call's time on the GPU, over all streams but the stopwatch's own.

        A call waits behind a gate, a kernel that spins while Python queues the call's kernels.
        """
        assert self._stream is not None
        with profile(activities=[ProfilerActivity.CUDA]) as trace:
            for number in range(calls):
                with torch.cuda.stream(self._stream):
                    before(number)
                    self._evict()
                    torch.cuda._sleep(int(gate * GATE_CYCLES_PER_MICROSECOND))
                torch.cuda.current_stream().wait_stream(self._stream)
                function()
                torch.cuda.synchronize()
        records = sorted(
            (
                event.start_ns(),
                event.start_ns() + event.duration_ns(),
                event.name(),
                event.device_resource_id(),
            )
            for event in trace.profiler.kineto_results.events()
            if event.device_type().name == "CUDA" and not event.is_user_annotation()
        )
        ours = records[0][3] if records else None
        gates = [start for start, _, name, stream in records if stream == ours and "spin" in name]
        if len(gates) != calls:
            return []
        spans: dict[int, tuple[int, int]] = {}
        for start, end, _, stream in records:
            if stream != ours:
                call = bisect_right(gates, start)
                first, last = spans.get(call, (start, end))
                spans[call] = (first, max(last, end))
        if not spans:  # nothing ran on the GPU, so the time was spent on the host
            return [self._wall(function, before)]
        return [(last - first) / 1000 for first, last in spans.values()]
