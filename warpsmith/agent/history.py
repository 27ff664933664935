"""What a run has learned so far. All of it follows from the database, so a run can be resumed."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from warpsmith.evaluators.device import Device
from warpsmith.evaluators.evaluation import (
    Baseline,
    Entry,
    Evaluation,
    Lead,
    Task,
    Verdict,
    overall_speedup,
)
from warpsmith.evaluators.survey import Survey
from warpsmith.kernels.candidate import Candidate
from warpsmith.storage.database import Database
from warpsmith.storage.exchange import Exchange, Usage
from warpsmith.storage.mail import exchanges_of
from warpsmith.storage.plan import Plan
from warpsmith.storage.queries import attempts_of, find_run, survey_of
from warpsmith.storage.records import Attempt, Route, Winner
from warpsmith.storage.routes import is_same, serving

if TYPE_CHECKING:  # it loads torch, which the listings do not wait for
    from warpsmith.agent.bars import Bar, Refusal

Proposal = Entry | Attempt
"""Something to judge, or a reply that has its verdict already because it holds no code."""


@dataclass
class History:
    task: Task
    device: Device
    plan: Plan = field(default_factory=Plan)
    survey: Survey | None = None
    baselines: list[Baseline] = field(default_factory=list)
    exchanges: list[Exchange] = field(default_factory=list)
    wins: list[Winner] = field(default_factory=list)
    is_in_bench: bool = False
    """A bench measures the search: it inherits no winner, and PyTorch's ops alone cannot win."""
    repeats: dict[Candidate, str] = field(default_factory=dict)
    """The candidates that were dropped, and the names of those that they repeat."""
    bars: "list[Bar]" = field(default_factory=list)
    refusals: "list[Refusal]" = field(default_factory=list)
    released: list[Route] = field(default_factory=list)
    waiting: list[Route] = field(default_factory=list)
    """For approval. These and the released ones are what a new winner has to outpace."""
    overruled: list[Route] = field(default_factory=list)
    """Those that this run has taken out, perhaps after it had let them win."""
    new_code: set[str] = field(default_factory=set)
    """The sources that cannot be released without approval."""
    allows_new_code: bool = True
    attempts: list[Attempt] = field(default_factory=list, init=False)
    _by_source: dict[str, list[Attempt]] = field(default_factory=dict, init=False)

    @classmethod
    def load(cls, database: Database, number: int) -> "History":
        run = find_run(database, number)
        history = cls(
            run.task,
            run.device,
            run.plan,
            survey_of(database, number),
            list(run.baselines),
            exchanges_of(database, number),
            list(run.wins),
            is_in_bench=run.bench is not None and not run.is_of_a_model,
        )
        for attempt in attempts_of(database, number):
            history.add(attempt)
        history.forget_infra_errors()
        return history

    def forget_infra_errors(self) -> None:
        """What the machine failed to judge is then tried again."""
        attempts, self.attempts, self._by_source = self.attempts, [], {}
        for attempt in attempts:
            if attempt.evaluation.verdict not in (Verdict.INFRA_ERROR, Verdict.INVALID_TASK):
                self.add(attempt)

    def add(self, attempt: Attempt) -> None:
        self.attempts.append(attempt)
        self._by_source.setdefault(attempt.candidate.source, []).append(attempt)

    def of(self, candidate: Candidate) -> list[Attempt]:
        return self._by_source.get(candidate.source, [])

    @property
    def candidates(self) -> list[Candidate]:
        return [attempts[0].candidate for attempts in self._by_source.values()]

    def candidate(self, digest: str | None) -> Candidate | None:
        return next((each for each in self.candidates if each.digest == digest), None)

    @property
    def asked(self) -> list[Exchange]:
        """Those that count: a request that was too long cost nothing and taught nothing."""
        return [exchange for exchange in self.exchanges if not exchange.is_refused]

    @property
    def pending(self) -> list[Exchange]:
        return [exchange for exchange in self.exchanges if not exchange.reply]

    @property
    def infra_errors(self) -> list[Attempt]:
        return [a for a in self.attempts if a.evaluation.verdict == Verdict.INFRA_ERROR]

    @property
    def usage(self) -> Usage:
        return Usage.of((each.reply for each in self.exchanges if each.reply), self.plan)

    @property
    def winners(self) -> dict[int, Winner]:
        """The last win on each workload."""
        return {win.lead.workload: win for win in self.wins}

    @property
    def is_invariant(self) -> bool:
        return self.task.context.batch_invariant is not None

    @property
    def by_weight(self) -> list[int]:
        """The workloads' positions, the heaviest first."""
        workloads = self.task.workloads
        return sorted(range(len(workloads)), key=lambda position: -workloads[position].weight)

    def examination(self, candidate: Candidate) -> Evaluation:
        """The last, since a first configuration that does not fit the GPU gives way to the next."""
        return [a.evaluation for a in self.of(candidate) if a.evaluation.stage == "examine"][-1]

    def failure_of(self, candidate: Candidate) -> Evaluation | None:
        """What rules a candidate out: a failure of the configuration that was examined."""
        examined = self.examination(candidate)
        if examined.verdict != Verdict.CORRECT:
            return examined
        fault = self._fault_in(Entry(candidate=candidate, config=examined.config))
        if fault and fault.varies_with_batch:
            others = (each.entry for each in self.of(candidate) if each.evaluation.timings)
            return fault if all(map(self._fault_in, others)) else None
        return fault

    def decisive(self, candidate: Candidate) -> Evaluation:
        """The evaluation that gives it its verdict."""
        return self.failure_of(candidate) or self.examination(candidate)

    def has_kernel(self, candidate: Candidate) -> bool:
        """Whether it is correct, and a kernel of its own ran in a timed or an interpreted call."""
        examination = self.examination(candidate)
        shares = [profile.own_share for profile in examination.profiles if profile.kernels]
        is_seen = bool(examination.languages) and any(shares or [True])
        return is_seen and not self.failure_of(candidate)

    def contenders(self, workload: int) -> list[Attempt]:
        """The ranking of those that may win."""
        ranking = [a for a in self.ranking(workload) if self.may_win(a.entry, workload)]
        return [a for a in ranking if not self.is_in_bench or self.has_kernel(a.candidate)]

    def may_win(self, entry: Entry, workload: int) -> bool:
        is_allowed = self.allows_new_code or entry.candidate.source not in self.new_code
        sizes = self.task.workloads[workload].sizes
        is_out = any(
            is_same(route.entry, entry) and (self.is_invariant or route.workload.sizes == sizes)
            for route in self.overruled
        )
        return is_allowed and not is_out and not self.bar_on(entry, workload)

    def bar_on(self, entry: Entry, workload: int | None = None) -> "Bar | Refusal | None":
        """What keeps it from winning on that workload, or on any of them."""
        workloads = [each.sizes for each in self.task.workloads]
        if workload is not None and not self.is_invariant:  # where one kernel serves them all
            workloads = [workloads[workload]]
        bars: list[Bar | Refusal] = [*self.bars, *self.refusals]
        return next((bar for bar in bars if bar.covers(entry, workloads)), None)

    def incumbents(self, workload: int) -> list[Route]:
        """The released kernel that serves it, and the one that waits to. A bench has none."""
        sizes = self.task.workloads[workload].sizes
        lines = [] if self.is_in_bench else [self.released, self.waiting]
        routes = (serving(line, sizes) for line in lines)
        return [r for r in routes if r and r.entry and self.may_win(r.entry, workload)]

    def stands(self, entry: Entry) -> bool:
        return not self.failure_of(entry.candidate) and not self._fault_in(entry)

    def confirmations(self, candidate: Candidate, workload: int) -> list[Attempt]:
        """Those that measured it there, or failed before they could."""
        return [
            attempt
            for attempt in self.of(candidate)
            if attempt.evaluation.stage == "confirm"
            and workload in ([lead.workload for lead in attempt.evaluation.leads] or [workload])
        ]

    def measured(self, candidate: Candidate | None) -> dict[int, Winner]:
        """Its configurations against the baseline, whether they won or not."""
        return {
            lead.workload: Winner(entry=attempt.entry, lead=lead)
            for attempt in (self.of(candidate) if candidate else ())
            for lead in attempt.evaluation.leads
            if self.stands(attempt.entry)
        }

    @property
    def own(self) -> dict[int, Winner]:
        return self.measured(self.plan.own)

    @property
    def released_own(self) -> dict[int, Winner]:
        """Only there would it serve in place of a winner that loses to it."""
        places = [(r.workload.sizes, r.entry.candidate.source) for r in self.released if r.entry]
        return {
            position: own
            for position, own in self.own.items()
            if (self.task.workloads[position].sizes, own.entry.candidate.source) in places
        }

    def ranking(self, workload: int, candidate: Candidate | None = None) -> list[Attempt]:
        """The timed attempts that still stand, the fastest first."""
        attempts = self.of(candidate) if candidate else self.attempts
        timed = [a for a in attempts if a.evaluation.timings and self.stands(a.entry)]
        return sorted(timed, key=lambda attempt: self.time_of(attempt, workload))

    def lead_of(self, attempt: Attempt, workload: int) -> Lead | None:
        """Of its configuration, if the judge has measured that again."""
        leads = (
            lead
            for each in self.confirmations(attempt.candidate, workload)
            for lead in each.evaluation.leads
            if each.evaluation.config == attempt.evaluation.config and lead.workload == workload
        )
        return next(leads, None)

    def time_of(self, attempt: Attempt, workload: int) -> float:
        """The sandbox's claim, unless the judge has measured it again."""
        return (self.lead_of(attempt, workload) or attempt.evaluation.timings[workload]).time

    def times(self, candidate: Candidate) -> list[float]:
        """Of its best configuration on each workload. Empty, unless it is correct and was timed."""
        rankings = [self.ranking(n, candidate) for n in range(len(self.task.workloads))]
        return [self.time_of(ranking[0], n) for n, ranking in enumerate(rankings) if ranking]

    def speedup(self, candidate: Candidate) -> float | None:
        rankings = [self.ranking(n, candidate) for n in range(len(self.task.workloads))]
        speedups = [self.speedup_at(each[0], n) for n, each in enumerate(rankings) if each]
        return overall_speedup(speedups, self.task.workloads) if speedups else None

    def speedup_at(self, attempt: Attempt, workload: int) -> float:
        """A lead has a baseline from its own device, which the survey's may not be."""
        lead = self.lead_of(attempt, workload)
        if lead and attempt.candidate.origin != "user":  # which is part of the baseline
            return lead.speedup
        return self.baselines[workload].best / self.time_of(attempt, workload)

    def speedup_of(self, times: list[float]) -> float:
        speedups = [each.best / time for each, time in zip(self.baselines, times, strict=True)]
        return overall_speedup(speedups, self.task.workloads)

    def _fault_in(self, entry: Entry) -> Evaluation | None:
        evaluations = (a.evaluation for a in self.of(entry.candidate))
        faults = (e for e in evaluations if e.verdict not in (Verdict.CORRECT, Verdict.INFRA_ERROR))
        return next((fault for fault in faults if fault.config == entry.config), None)
