"""The highest rate of requests that still meets the targets."""

from collections.abc import Awaitable, Callable
from typing import Literal

from warpsmith.serving.load.metrics import Summary
from warpsmith.value import Value

PRECISION = 0.1  # a trial's own noise is about as large
MOST_DOUBLINGS = 12
MOST_HALVINGS = 4
# A queue that grows means more requests than the server can serve, even if a short trial ends
# before any target notices. At this slope there are a tenth too many.
MOST_BACKLOG_GROWTH = 0.1


class Targets(Value, frozen=True):
    percentile: Literal[50, 90, 99] = 99
    ttft_ms: float | None = None
    tpot_ms: float | None = None
    tbt_ms: float | None = None
    fluidity: float | None = None

    def missed(self, summary: Summary) -> list[str]:
        failed = summary.requests - summary.answered
        missed = ["failures"] if 100 * failed > (100 - self.percentile) * summary.requests else []
        for name, most, spread in [
            ("ttft", self.ttft_ms, summary.ttft_ms),
            ("tpot", self.tpot_ms, summary.tpot_ms),
            ("tbt", self.tbt_ms, summary.tbt_ms),
        ]:
            if most is not None and not (spread and dict(spread)[f"p{self.percentile}"] <= most):
                missed.append(name)
        least, spread = self.fluidity, summary.fluidity
        if least is not None and not (
            spread and dict(spread)[f"p{100 - self.percentile}"] >= least
        ):
            missed.append("fluidity")
        return missed


class Trial(Value, frozen=True):
    rate: float
    missed: list[str]
    summary: Summary


class Capacity(Value, frozen=True):
    requests_per_second: float | None
    """None if no rate met the targets."""
    is_lower_bound: bool
    """The client gave out first, or the server never did."""
    targets: Targets
    trials: list[Trial]


async def find_capacity(
    run: Callable[[float], Awaitable[Summary]],
    targets: Targets,
    rate: float,
    tell: Callable[[Trial], None],
) -> Capacity:
    """Doubles or halves the rate until one passes and one fails, then bisects."""
    trials: list[Trial] = []
    passed = failed = None
    while True:
        summary = await run(rate)
        backlog = ["backlog"] if summary.backlog_growth > MOST_BACKLOG_GROWTH else []
        trials.append(
            trial := Trial(rate=rate, missed=targets.missed(summary) + backlog, summary=summary)
        )
        tell(trial)
        passed, failed = (passed, trial) if trial.missed else (trial, failed)
        if passed and failed:
            if failed.rate <= passed.rate * (1 + PRECISION):
                break
            rate = (passed.rate * failed.rate) ** 0.5
        elif len(trials) > (MOST_HALVINGS if failed else MOST_DOUBLINGS):
            break
        else:
            rate = rate / 2 if failed else rate * 2
    return Capacity(
        requests_per_second=passed.rate if passed else None,
        is_lower_bound=not failed or failed.summary.client.is_the_limit,
        targets=targets,
        trials=trials,
    )
