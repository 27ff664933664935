"""What goes into the database, and what comes out of it."""

import sys
from datetime import datetime
from typing import Literal

from warpsmith.context.capture import Capture
from warpsmith.context.context import Workload
from warpsmith.context.source import ContextSource
from warpsmith.evaluators.device import Device
from warpsmith.evaluators.evaluation import Baseline, Entry, Evaluation, Lead, Task, overall_speedup
from warpsmith.kernels.candidate import Candidate
from warpsmith.storage.exchange import Usage
from warpsmith.storage.plan import Plan
from warpsmith.value import Value

Command = Literal["optimize", "check", "brief", "mcp"]
Status = Literal[
    "queued", "running", "waiting", "finished", "invalid", "interrupted", "failed", "killed"
]
"""A run is `waiting` for the results of a batch."""
Outcome = Literal["holds", "narrows", "fails"]
"""A route `narrows` if it holds on its workload, but no longer over all of its ranges."""


class Attempt(Value, frozen=True):
    """A candidate with one of its evaluations."""

    candidate: Candidate
    evaluation: Evaluation

    @property
    def entry(self) -> Entry:
        return Entry(candidate=self.candidate, config=self.evaluation.config)


class Winner(Value, frozen=True):
    entry: Entry
    lead: Lead


class Recheck(Value, frozen=True):
    """What a later run found when it verified a route again."""

    run: int
    versions: dict[str, str]
    outcome: Outcome
    reason: str = ""
    """A sentence, unless it holds."""
    lead: Lead | None = None


class Route(Value, frozen=True):
    """What a release runs at one workload, and at the sizes around it."""

    workload: Workload
    runs: Literal["winner", "own", "compiled", "eager"]
    entry: Entry | None = None
    lead: Lead | None = None
    baseline: Baseline | None = None
    """Where there is no lead to tell it."""
    versions: dict[str, str] | None = None
    """Under which it was measured. By default, those of its release's device."""
    recheck: Recheck | None = None
    """The latest. It is all of a release that is ever written again."""
    waits_after: int | None = None
    """Marks new code in an approval: the release that was current then, or 0 for none."""

    @property
    def verified_under(self) -> dict[str, str] | None:
        return self.recheck.versions if self.recheck else self.versions

    @property
    def fault(self) -> str:
        """Why it cannot stay as it is, if that is known."""
        return self.recheck.reason if self.recheck else ""


class Release(Value, frozen=True):
    number: int
    run: int
    created: datetime
    context: ContextSource
    device: Device
    routes: tuple[Route, ...]
    withdrawn: datetime | None = None
    """When it was rolled back."""


class Run(Value, frozen=True):
    id: int
    command: Command
    status: Status
    reason: str = ""
    """Why it stopped."""
    started: datetime
    ended: datetime | None
    task: Task
    device: Device
    plan: Plan = Plan()
    bench: int | None = None
    job: int | None = None
    is_of_a_model: bool = False
    candidates: int
    baselines: tuple[Baseline, ...]
    wins: tuple[Winner, ...]
    """Each that took the lead on a workload and still stands, the latest last."""
    release: int | None
    """The number of the last release that this run made."""
    is_rolled_back: bool = False
    """Whether that release is withdrawn."""
    approval: int | None = None
    """The one in which a winner of this run waits."""
    usage: Usage = Usage()
    seconds: float = 0.0
    """That were spent on it, or in waiting for its model."""
    device_seconds: float = 0.0

    @property
    def winners(self) -> dict[int, Winner]:
        """The best on each workload that has one, by the workload's position."""
        return {win.lead.workload: win for win in self.wins}

    @property
    def speedup(self) -> float | None:
        return self.speedup_after(sys.maxsize) if self.wins else None

    def speedup_after(self, round: int) -> float:
        """Over all workloads, where one that had no winner by then counts as 1."""
        best = {
            w.lead.workload: w.lead.speedup for w in self.wins if w.entry.candidate.round <= round
        }
        speedups = [best.get(position, 1.0) for position in range(len(self.task.workloads))]
        return overall_speedup(speedups, self.task.workloads)


class Bench(Value, frozen=True):
    """One run for each problem of a folder, or for each part of a model."""

    id: int
    folder: str
    runs: tuple[Run, ...]
    refused: dict[str, str]
    """The files that are no target, and why."""
    plan: Plan = Plan()
    """For a model, its budgets are those of all the runs together."""
    capture: Capture | None = None


class Checked(Value, frozen=True):
    """One file against the baseline."""

    run: Run
    evaluation: Evaluation
    """The one that decides the verdict."""
    measured: dict[int, Winner]

    @property
    def speedup(self) -> float | None:
        if not self.measured:
            return None
        speedups = [self.measured[position].lead.speedup for position in sorted(self.measured)]
        return overall_speedup(speedups, self.run.task.workloads)
