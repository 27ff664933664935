"""What a run has learned so far."""

from dataclasses import dataclass, field

from warpsmith.evaluators.device import Device
from warpsmith.evaluators.evaluation import Baseline, Entry, Evaluation, Task, Verdict
from warpsmith.kernels.candidate import Candidate
from warpsmith.storage.records import Attempt, Winner


@dataclass
class History:
    task: Task
    device: Device
    baselines: list[Baseline] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    wins: list[Winner] = field(default_factory=list)
    own: dict[int, Winner] = field(default_factory=dict)
    """The user's own kernel on each workload, measured against PyTorch."""

    def of(self, candidate: Candidate) -> list[Attempt]:
        return [each for each in self.attempts if each.candidate.source == candidate.source]

    def examination(self, candidate: Candidate) -> Evaluation:
        return self.of(candidate)[0].evaluation

    @property
    def winners(self) -> dict[int, Winner]:
        """The last win on each workload."""
        return {win.lead.workload: win for win in self.wins}

    def failure_of(self, candidate: Candidate) -> Attempt | None:
        """What rules a candidate out: a failure of its first configuration."""
        attempts = self.of(candidate)
        failures = (a for a in attempts if a.evaluation.verdict != Verdict.CORRECT)
        return next(
            (a for a in failures if a.evaluation.config == attempts[0].evaluation.config), None
        )

    def stands(self, entry: Entry) -> bool:
        return not self.failure_of(entry.candidate) and all(
            attempt.evaluation.verdict == Verdict.CORRECT
            for attempt in self.of(entry.candidate)
            if attempt.evaluation.config == entry.config
        )

    def was_confirmed(self, entry: Entry, workload: int) -> bool:
        return any(
            attempt.evaluation.config == entry.config and lead.workload == workload
            for attempt in self.of(entry.candidate)
            for lead in attempt.evaluation.leads
        )

    def ranking(self, workload: int) -> list[Attempt]:
        """The timed attempts that still stand, the fastest claim first."""
        timed = [a for a in self.attempts if a.evaluation.timings and self.stands(a.entry)]
        return sorted(timed, key=lambda attempt: attempt.evaluation.timings[workload].time)
