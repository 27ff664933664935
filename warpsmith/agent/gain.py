"""What a model's parts mean for the whole: each one's measured share, scaled as the judge found."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from warpsmith.agent.history import History
from warpsmith.context.capture import Capture, Occurrence, Part, Phase
from warpsmith.storage.records import Run


@dataclass(frozen=True)
class Estimate:
    """The model's time, in microseconds."""

    eager: float
    baseline: float
    """With each part in the best of eager and compiled."""
    winners: float

    @property
    def speedup(self) -> float:
        return self.baseline / self.winners

    @property
    def over_eager(self) -> float:
        return self.eager / self.winners


def part_of(capture: Capture, run: Run) -> Part:
    return next(p for p in capture.parts if p.name == Path(run.task.context.filename).stem)


def estimate(capture: Capture, runs: tuple[Run, ...], *phases: Phase) -> Estimate:
    """What has no context, or has not been measured, stays as it is."""
    eager = baseline = winners = sum(capture.totals[phase] for phase in phases)
    for run in runs:
        for position, occurrence in _measured(capture, run):
            time = sum(occurrence.times.get(phase, 0) for phase in phases)
            before, after = _shares_of_eager(run, position)
            baseline -= time * (1 - before)
            winners -= time * (1 - after)
    return Estimate(eager, baseline, winners)


def possible_gain(capture: Capture, run: Run, history: History) -> float:
    """The time that the model would still save if this part were at the hardware's floor."""
    gain = 0.0
    for position, occurrence in _measured(capture, run):
        assert history.survey is not None
        demand = history.survey.studies[position].demand
        least = demand.floor / run.baselines[position].eager
        gain += sum(occurrence.times.values()) * max(0, _shares_of_eager(run, position)[1] - least)
    return gain


def _measured(capture: Capture, run: Run) -> Iterator[tuple[int, Occurrence]]:
    """A workload that was added to the file by hand has no time in the model."""
    for position, workload in enumerate(run.task.workloads[: len(run.baselines)]):
        for occurrence in part_of(capture, run).occurrences:
            if occurrence.sizes == workload.sizes:
                yield position, occurrence


def _shares_of_eager(run: Run, position: int) -> tuple[float, float]:
    """Those of the baseline, and of what is released."""
    lead = winner.lead if (winner := run.winners.get(position)) else None
    baseline = lead.baseline if lead else run.baselines[position]
    return baseline.best / baseline.eager, (lead.time if lead else baseline.best) / baseline.eager
