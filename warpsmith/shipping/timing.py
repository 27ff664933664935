"""Times functions in turns, with cold caches. Exported benchmarks embed this."""

import time
from collections.abc import Callable, Mapping
from statistics import median
from typing import Any

import torch

ROUNDS = 15
MAX_EVICTION_BYTES = 512 << 20
CYCLES_A_MICROSECOND = 2000  # no GPU's clock is much faster

Function = Callable[..., Any]


@torch.no_grad()
def time_in_turns(
    functions: Mapping[str, Function],
    copies: Callable[[], list[torch.Tensor]],
    cache_bytes: int,
    by_wall: bool,
) -> dict[str, float]:
    """The median call of each, in microseconds. Every call gets new copies of the inputs."""
    device = copies()[0].device
    filler = torch.ones(min(4 * cache_bytes, MAX_EVICTION_BYTES) // 4, device=device)
    for function in functions.values():
        function(*copies())  # compiles
    times: dict[str, list[float]] = {name: [] for name in functions}
    for number in range(ROUNDS):
        for name in list(functions)[:: -1 if number % 2 else 1]:
            taken = _on_the_wall(functions[name], copies(), filler)
            if device.type == "cuda" and not by_wall:
                taken = _on_the_gpu(functions[name], copies(), filler, gate=2 * taken + 500)
            times[name].append(taken)
    return {name: median(each) for name, each in times.items()}


def in_precision(function: Function, precision: str) -> Function:
    """The licence that the context gives a kernel, for PyTorch."""

    def call(*inputs: torch.Tensor) -> Any:
        narrow = vars(torch).get(precision)
        torch.backends.cuda.matmul.allow_tf32 = True
        try:
            with torch.autocast(inputs[0].device.type, narrow, enabled=narrow is not None):
                return function(*inputs)
        finally:
            torch.backends.cuda.matmul.allow_tf32 = False

    return call


def _on_the_wall(function: Function, inputs: list[torch.Tensor], filler: torch.Tensor) -> float:
    wait = torch.cuda.synchronize if filler.is_cuda else lambda: None
    filler.sum()  # reading leaves no dirty lines for the timed call to write back
    wait()
    start = time.perf_counter_ns()
    function(*inputs)
    wait()
    return (time.perf_counter_ns() - start) / 1000


def _on_the_gpu(
    function: Function, inputs: list[torch.Tensor], filler: torch.Tensor, gate: float
) -> float:
    """The GPU spins for `gate` microseconds, in which Python queues the call's kernels."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    filler.sum()
    torch.cuda._sleep(int(min(gate, 20_000) * CYCLES_A_MICROSECOND))
    start.record()
    function(*inputs)
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) * 1000
