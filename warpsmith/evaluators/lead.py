"""Decides whether a finalist is faster: it and the baseline are measured again, in turns."""

import math
import secrets
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from statistics import fmean, median, stdev

import torch

from warpsmith.evaluators.case import Case
from warpsmith.evaluators.contender import Contender
from warpsmith.evaluators.evaluation import Lead, Timing, during
from warpsmith.evaluators.exam import Exam
from warpsmith.evaluators.rivals import Field


class Checked(Enum):
    """Which kind of call has its result checked in a finalist's turn."""

    TIMED = auto()
    CLOCKED = auto()


# To move a median, half of the clocked calls must cheat. Five checks all miss that in 3%.
ROUNDS = [Checked.TIMED] * 3 + [Checked.CLOCKED] * 5
TIMED_CALLS, CLOCKED_CALLS = 5, 3
T_99 = 3.0  # Student's t for 7 degrees of freedom, one-sided
CLOCK_RANK = 5  # of 24 samples, the sixth smallest is under their median with 99.7% confidence
# The clock also counts Python in a process that has just woken, which the profiler does not. That
# is 100 to 400 microseconds, by the host, so the baseline's own excess is added to the slack.
CLOCK_SLACK_MICROSECONDS = 150
CLOCK_SLACK_EXCESSES = 2
CLOCK_SLACK_SHARE = 0.25
HICCUPS = 2  # rounds whose total is forgiven, since a busy host stalls any process now and then
UNEVEN = 1.25


@dataclass(frozen=True)
class Turn:
    timing: Timing
    """The sandbox's claim."""
    clocked: list[float]
    round_trips: list[float]
    """The same by the judge's clock with no kernel, where the contender is trusted."""


def measure_lead(exam: Exam, workload: int, finalist: Contender, field: Field) -> Lead:
    turns = _in_turns(exam, exam.workloads[workload], finalist, field)
    times = {name: [turn.timing.time for turn in each] for name, each in turns.items()}
    medians = {name: median(samples) for name, samples in times.items()}
    best = min(field.rivals, key=medians.__getitem__)
    baseline = field.baseline(medians)
    lower_bound = least_speedup(b / f for b, f in zip(times[best], times["finalist"], strict=True))
    time = medians["finalist"]

    # A median hides the work that a finalist saves up for every few calls.
    if (deferred := _unevenness(turns["finalist"]) / _unevenness(turns[best])) > UNEVEN:
        time, lower_bound = time * deferred, lower_bound / deferred

    costs = {name: _costs(each, turns["eager"]) for name, each in turns.items()}
    excess = max(median(costs[name]) - medians[name] for name in field.rivals if name != "own")
    slack = CLOCK_SLACK_MICROSECONDS + CLOCK_SLACK_EXCESSES * max(0.0, excess)
    gains = [b - f for b, f in zip(costs[best], costs["finalist"], strict=True)]
    least_gain = sorted(gains)[CLOCK_RANK]
    if sorted(costs["finalist"])[CLOCK_RANK] > time * (1 + CLOCK_SLACK_SHARE) + slack:
        # The claim is refuted, so the clock's figures stand in its place.
        time = median(costs["finalist"])
        lower_bound = min(lower_bound, 1 + least_gain / time)
    resolved = least_gain > 0 and baseline.best - time > CLOCK_SLACK_MICROSECONDS / 2
    walls = {name: median(turn.timing.wall for turn in each) for name, each in turns.items()}
    return Lead(
        workload=workload,
        baseline=baseline,
        time=time,
        lower_bound=max(0.0, min(lower_bound, baseline.best / time)),
        evidence="clock" if resolved else "profiler",
        contiguous=exam.workloads[workload].contiguous,
        wall=walls.pop("finalist"),
        baseline_wall=min(walls.values()),
    )


def least_speedup(ratios: Iterable[float]) -> float:
    """With 99% confidence, from one ratio of times for each of the ROUNDS."""
    logs = list(map(math.log, ratios))
    return math.exp(fmean(logs) - T_99 * stdev(logs) / math.sqrt(len(logs)))


def _in_turns(exam: Exam, case: Case, finalist: Contender, field: Field) -> dict[str, list[Turn]]:
    contenders = {"finalist": finalist, **field.rivals}
    turns: dict[str, list[Turn]] = {name: [] for name in contenders}
    for number, checked in enumerate(secrets.SystemRandom().sample(ROUNDS, len(ROUNDS))):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            contender = contenders[name]
            turn = partial(_turn, exam, case, contender, None if contender.is_rival else checked)
            # A finalist could win by keeping the device busy while it is another's turn.
            with finalist.session.frozen() if contender.is_rival else nullcontext():
                turns[name].append(exam.lookout.steady(turn))
    return turns


def _turn(exam: Exam, case: Case, contender: Contender, checked: Checked | None) -> Turn:
    """A finalist sees no values twice, so it cannot tell which of its results will be checked."""
    solved = exam.redraw(case) if checked else case
    timed = replace(case, inputs=exam.fresh_inputs(case)) if checked is Checked.CLOCKED else solved
    chosen = secrets.randbelow(CLOCKED_CALLS) if checked is Checked.CLOCKED else None
    clocked, round_trips = [], []
    with contender.session.holding(case):
        timing = contender.time(timed, TIMED_CALLS, check=checked is Checked.TIMED)
        del timed
        kept = [torch.empty(e.shape, dtype=e.dtype, device=e.truth.device) for e in case.expected]
        for number in range(CLOCKED_CALLS):
            inputs = solved.inputs if number == chosen else exam.fresh_inputs(case)
            clocked.append(contender.clock(case, inputs, kept))
            if number == chosen:
                with during("In a timed call"):
                    solved.check(kept)
            if contender.is_rival:
                round_trips.append(contender.clock(case, inputs, kept, idle=True))
            del inputs  # large ones leave no room for the next
    return Turn(timing, clocked, round_trips)


def _costs(turns: Sequence[Turn], trusted: Sequence[Turn]) -> list[float]:
    """What each clocked call took beyond an idle round trip in the same round."""
    rounds = zip(turns, trusted, strict=True)
    return [each - median(idle.round_trips) for turn, idle in rounds for each in turn.clocked]


def _unevenness(turns: Sequence[Turn]) -> float:
    """The mean call over the median one."""
    means = sorted(turn.timing.mean for turn in turns)[:-HICCUPS]
    return max(1.0, fmean(means) / median(turn.timing.time for turn in turns))
