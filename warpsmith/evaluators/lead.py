"""Decides whether a finalist is faster: it and the baseline are measured again, in turns."""

import math
import secrets
from collections.abc import Mapping, Sequence
from statistics import fmean, median, stdev

import torch

from warpsmith.evaluators.baseline import Contender
from warpsmith.evaluators.case import Case, Unusable, solve
from warpsmith.evaluators.evaluation import Baseline, Failure, Lead
from warpsmith.evaluators.exam import Exam
from warpsmith.evaluators.inputs import TYPICAL, draw_inputs

ROUNDS, CALLS_PER_ROUND = 8, 5
T_99 = 3.0  # Student's t for 7 degrees of freedom, one-sided
CLOCKED_CALLS = 24
CHECKED_CALLS = 4  # to move the median, half of the calls must cheat; all four miss that in 4%
CLOCK_RANK = 5  # of 24 samples, the sixth smallest is under their median with 99.7% confidence
# The clock also counts Python and the waking of a process, which the profiler does not.
CLOCK_SLACK_MICROSECONDS = 150
CLOCK_SLACK_SHARE = 0.25


def measure_lead(
    exam: Exam, workload: int, finalist: Contender, rivals: Mapping[str, Contender], floor: float
) -> Lead:
    """`rivals` holds "eager", and may hold "compiled" and "own"."""
    case = exam.workloads[workload]
    times = _in_turns(case, {"finalist": finalist, **rivals})
    medians = {name: median(samples) for name, samples in times.items()}
    best = min(rivals, key=medians.__getitem__)
    baseline = Baseline(
        floor=floor,
        eager=medians["eager"],
        compiled=medians.get("compiled"),
        own=medians.get("own"),
    )
    ratios = [math.log(b / f) for b, f in zip(times[best], times["finalist"], strict=True)]
    lower_bound = math.exp(fmean(ratios) - T_99 * stdev(ratios) / math.sqrt(ROUNDS))
    time = medians["finalist"]

    costs, gains = _clocked(exam, case, finalist, rivals[best], rivals["eager"])
    least_gain = sorted(gains)[CLOCK_RANK]
    if sorted(costs)[CLOCK_RANK] > time * (1 + CLOCK_SLACK_SHARE) + CLOCK_SLACK_MICROSECONDS:
        # The claim is refuted, so the clock's figures stand in its place.
        time = max(time, median(costs))
        lower_bound = min(lower_bound, baseline.best / time, 1 + least_gain / time)
    resolved = least_gain > 0 and baseline.best - time > CLOCK_SLACK_MICROSECONDS / 2
    return Lead(
        workload=workload,
        baseline=baseline,
        time=time,
        lower_bound=max(0.0, min(lower_bound, baseline.best / time)),
        evidence="clock" if resolved else "profiler",
    )


def _in_turns(case: Case, contenders: Mapping[str, Contender]) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(ROUNDS):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            session, config = contenders[name].session, contenders[name].config
            check = name == "finalist" and number in (0, ROUNDS - 1)
            times[name].append(session.time(case, config, CALLS_PER_ROUND, check).device)
    return times


def _clocked(
    exam: Exam, case: Case, finalist: Contender, rival: Contender, trusted: Contender
) -> tuple[list[float], list[float]]:
    """For each of many fresh inputs, what the finalist's call cost, and what it gained."""
    for contender in (trusted, rival, finalist):
        contender.session.verify(case, contender.config)
    kept = [torch.empty(e.shape, dtype=e.dtype, device=e.truth.device) for e in case.expected]
    checked = secrets.SystemRandom().sample(range(CLOCKED_CALLS), CHECKED_CALLS)
    costs, gains = [], []
    for number in range(CLOCKED_CALLS):
        inputs = draw_inputs(exam.context, case.sizes, TYPICAL, exam.generator)
        theirs = rival.session.clock(case, inputs, kept)
        round_trip = trusted.session.clock(case, inputs, kept, idle=True)
        ours = finalist.session.clock(case, inputs, kept)
        costs.append(ours - round_trip)
        gains.append(theirs - ours)
        if number in checked:
            _check(exam, case, inputs, kept)
    return costs, gains


def _check(
    exam: Exam, like: Case, inputs: list[torch.Tensor], outputs: Sequence[torch.Tensor]
) -> None:
    try:
        solve(exam.context, like.sizes, TYPICAL, inputs, exam.generator).check(outputs)
    except Failure as failure:
        raise failure.during("In a timed call with new values") from None
    except Unusable:
        return  # a rare draw on which the reference has no answer
