"""What goes into the database, and what comes out of it."""

from datetime import datetime
from typing import Literal

from warpsmith.context.context import Workload
from warpsmith.context.source import ContextSource
from warpsmith.evaluators.device import Device
from warpsmith.evaluators.evaluation import Baseline, Entry, Evaluation, Lead, Task, overall_speedup
from warpsmith.kernels.candidate import Candidate
from warpsmith.value import Value

Command = Literal["optimize", "check"]
Status = Literal["running", "finished", "interrupted", "failed", "killed"]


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


class Reply(Value, frozen=True):
    """One exchange with a model."""

    model: str
    messages: tuple[dict[str, str], ...]
    text: str
    cut_off: bool
    prompt_tokens: int | None
    completion_tokens: int | None


class Route(Value, frozen=True):
    """What a release runs at one workload, and at the sizes around it."""

    workload: Workload
    runs: Literal["winner", "own", "compiled", "eager"]
    entry: Entry | None = None
    lead: Lead | None = None


class Release(Value, frozen=True):
    number: int
    run: int
    created: datetime
    context: ContextSource
    device: Device
    routes: tuple[Route, ...]


class Run(Value, frozen=True):
    id: int
    command: Command
    status: Status
    started: datetime
    ended: datetime | None
    task: Task
    device: Device
    model: str | None
    candidates: int
    baselines: tuple[Baseline, ...]
    winners: dict[int, Winner]
    """The best on each workload that has one, by the workload's position."""
    release: int | None
    """The number of the release that this run made."""

    @property
    def speedup(self) -> float | None:
        """Over all workloads, where one without a winner counts as 1."""
        if not self.winners:
            return None
        positions = range(len(self.task.workloads))
        speedups = [self.winners[i].lead.speedup if i in self.winners else 1.0 for i in positions]
        return overall_speedup(speedups, self.task.workloads)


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
