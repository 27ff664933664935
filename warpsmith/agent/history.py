"""What a run has learned so far."""

from dataclasses import dataclass, field

from warpsmith.evaluators.device import Device
from warpsmith.evaluators.evaluation import Baseline, Entry, Task, Verdict
from warpsmith.kernels.candidate import Candidate
from warpsmith.storage.records import Attempt, Winner


@dataclass
class History:
    task: Task
    device: Device
    baselines: list[Baseline] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    winners: dict[int, Winner] = field(default_factory=dict)
    own: dict[int, Winner] = field(default_factory=dict)
    """The user's own kernel on each workload, measured against PyTorch."""

    def of(self, candidate: Candidate) -> list[Attempt]:
        return [each for each in self.attempts if each.candidate.source == candidate.source]

    def failure_of(self, candidate: Candidate) -> Attempt | None:
        """What rules the candidate out. A configuration that fails in tuning is only dropped."""
        for attempt in self.of(candidate):
            if attempt.evaluation.verdict != Verdict.CORRECT and attempt.evaluation.stage != "tune":
                return attempt
        return None

    def was_confirmed(self, entry: Entry, workload: int) -> bool:
        return any(
            attempt.evaluation.config == entry.config and lead.workload == workload
            for attempt in self.of(entry.candidate)
            for lead in attempt.evaluation.leads
        )

    def ranking(self, workload: int) -> list[Attempt]:
        """The timed attempts of the candidates that still stand, the fastest claim first."""
        timed = [
            a for a in self.attempts if a.evaluation.timings and not self.failure_of(a.candidate)
        ]
        return sorted(timed, key=lambda attempt: attempt.evaluation.timings[workload].device)
