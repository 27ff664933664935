"""A caller waits for the current stream alone, so a call must join any other that it uses."""

from collections.abc import Callable

from warpsmith.evaluators.evaluation import Failure, Verdict
from warpsmith.evaluators.trace import ProfilerFailed, spin, traced

GATE_MICROSECONDS = 5000
BLUR_NANOSECONDS = 500  # in the profiler's times


def check_joined(function: Callable[[], object]) -> None:
    def between_spins() -> None:
        spin(GATE_MICROSECONDS)
        function()
        spin(0)  # stands for the caller's next kernel

    activities = traced(between_spins)
    spins = [each for each in activities if each.is_spin]
    if len(spins) < 2:
        raise ProfilerFailed
    caller = max(spins, key=lambda each: each.launch)
    if any(
        each.stream != caller.stream and each.end > caller.start + BLUR_NANOSECONDS
        for each in activities
    ):
        raise Failure(
            Verdict.REJECTED,
            "it returns while its work on another stream is unfinished. "
            "End with torch.cuda.current_stream().wait_stream() on that stream",
        )
