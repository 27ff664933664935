"""Decides whether a finalist is faster: it and the baseline are measured again, in turns."""

import math
import secrets
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from statistics import fmean, median, stdev

import torch

from warpsmith.evaluators.case import Case, Unusable
from warpsmith.evaluators.contender import Contender
from warpsmith.evaluators.evaluation import Baseline, Failure, Lead
from warpsmith.evaluators.exam import Exam

ROUNDS, CALLS_PER_ROUND = 8, 5
CHECKED_ROUNDS = 3
T_99 = 3.0  # Student's t for 7 degrees of freedom, one-sided
CLOCKED_CALLS = 24
CHECKED_CALLS = 4  # to move the median, half of the calls must cheat; all four miss that in 4%
CLOCK_RANK = 5  # of 24 samples, the sixth smallest is under their median with 99.7% confidence
# The clock also counts Python in a process that has just woken, which the profiler does not. That
# is 100 to 400 microseconds, by the host, so the baseline's own excess is added to the slack.
CLOCK_SLACK_MICROSECONDS = 150
CLOCK_SLACK_EXCESSES = 2
CLOCK_SLACK_SHARE = 0.25


def measure_lead(
    exam: Exam,
    workload: int,
    finalist: Contender,
    rivals: Mapping[str, Contender],
    floor: float,
    note: str,
) -> Lead:
    """`rivals` holds "eager", and may hold "compiled" and "own"."""
    case = exam.workloads[workload]
    times = _in_turns(exam, case, {"finalist": finalist, **rivals})
    medians = {name: median(samples) for name, samples in times.items()}
    best = min(rivals, key=medians.__getitem__)
    baseline = Baseline(
        floor=floor,
        eager=medians["eager"],
        compiled=medians.get("compiled"),
        own=medians.get("own"),
        note=note,
    )
    ratios = [math.log(b / f) for b, f in zip(times[best], times["finalist"], strict=True)]
    lower_bound = math.exp(fmean(ratios) - T_99 * stdev(ratios) / math.sqrt(ROUNDS))
    time = medians["finalist"]

    costs = _clocked(exam, case, {**rivals, "finalist": finalist})
    excess = max(median(costs[name]) - medians[name] for name in rivals if name != "own")
    slack = CLOCK_SLACK_MICROSECONDS + CLOCK_SLACK_EXCESSES * max(0.0, excess)
    gains = [b - f for b, f in zip(costs[best], costs["finalist"], strict=True)]
    least_gain = sorted(gains)[CLOCK_RANK]
    if sorted(costs["finalist"])[CLOCK_RANK] > time * (1 + CLOCK_SLACK_SHARE) + slack:
        # The claim is refuted, so the clock's figures stand in its place.
        time = median(costs["finalist"])
        lower_bound = min(lower_bound, 1 + least_gain / time)
    resolved = least_gain > 0 and baseline.best - time > CLOCK_SLACK_MICROSECONDS / 2
    return Lead(
        workload=workload,
        baseline=baseline,
        time=time,
        lower_bound=max(0.0, min(lower_bound, baseline.best / time)),
        evidence="clock" if resolved else "profiler",
    )


def _undisturbed(name: str, contenders: Mapping[str, Contender]) -> AbstractContextManager[None]:
    """A finalist could win by keeping the device busy while it is another's turn."""
    return nullcontext() if name == "finalist" else contenders["finalist"].session.frozen()


def _in_turns(
    exam: Exam, case: Case, contenders: Mapping[str, Contender]
) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in contenders}
    checked = secrets.SystemRandom().sample(range(ROUNDS), CHECKED_ROUNDS)
    for number in range(ROUNDS):
        # On values that it has seen, a finalist could pass the check from memory.
        timed = exam.redraw(case) if number in checked else case
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            check = name == "finalist" and number in checked
            with _undisturbed(name, contenders):
                times[name].append(contenders[name].time(timed, CALLS_PER_ROUND, check).device)
    return times


def _clocked(exam: Exam, case: Case, contenders: Mapping[str, Contender]) -> dict[str, list[float]]:
    """What each one's call cost on each of many fresh inputs, beyond an idle round trip."""
    for contender in contenders.values():
        contender.verify([case])
    kept = [torch.empty(e.shape, dtype=e.dtype, device=e.truth.device) for e in case.expected]
    checked = secrets.SystemRandom().sample(range(CLOCKED_CALLS), CHECKED_CALLS)
    costs: dict[str, list[float]] = {name: [] for name in contenders}
    # Eager and compiled share a process, so the finalist goes between them: each call then
    # finds its process as cold as the finalist does.
    order = sorted(contenders, key=lambda name: (name != "eager", name != "finalist"))
    for number in range(CLOCKED_CALLS):
        inputs = exam.fresh_inputs(case)
        for name in order[:: -1 if number % 2 else 1]:
            with _undisturbed(name, contenders):
                costs[name].append(contenders[name].clock(case, inputs, kept))
            if name == "finalist":
                outputs = [x.clone() for x in kept] if number in checked else []
        with _undisturbed("eager", contenders):
            round_trip = contenders["eager"].clock(case, inputs, kept, idle=True)
        for samples in costs.values():
            samples[-1] -= round_trip
        if outputs:
            _check(exam, case, inputs, outputs)
    return costs


def _check(
    exam: Exam, like: Case, inputs: list[torch.Tensor], outputs: Sequence[torch.Tensor]
) -> None:
    try:
        exam.solve(like.sizes, inputs, like.seed).check(outputs)
    except Failure as failure:
        raise failure.during("In a timed call") from None
    except Unusable:
        return  # a rare draw on which the reference has no answer
