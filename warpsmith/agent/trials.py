"""Puts a run's candidates before the judge. Each step does only what the history lacks."""

import time
from collections.abc import Sequence
from functools import partial

from warpsmith.agent.clock import Clock
from warpsmith.agent.finals import against_the_survey, doubts, finalists, wins_in
from warpsmith.agent.findings import Findings
from warpsmith.agent.history import History, Proposal
from warpsmith.agent.library import again
from warpsmith.agent.progress import Progress
from warpsmith.agent.publisher import Publisher
from warpsmith.agent.rechecks import Rechecks
from warpsmith.agent.syntax import essence
from warpsmith.agent.tuner import second_chances, untried_configurations
from warpsmith.errors import InfraError, InvalidTask
from warpsmith.evaluators.evaluation import Entry, Evaluation, Lead, Task, Verdict
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.kernels.candidate import Candidate, Origin
from warpsmith.shipping.evidence import WRONG
from warpsmith.storage.journal import Journal
from warpsmith.storage.queries import earlier_artifacts, find_run
from warpsmith.storage.records import Attempt, Winner
from warpsmith.workers.pipeline import Orders, Stage, judge_all, retried
from warpsmith.workers.workers import Workers, ask

MAX_FAILED_PROFILES = 2  # one may be the candidate's doing, and two are likely the machine's


class Trials:
    def __init__(
        self,
        workers: Workers,
        journal: Journal,
        progress: Progress,
        clock: Clock | None = None,
        to_examine: Orders | None = None,
    ) -> None:
        self.history = History.load(journal.database, journal.run)
        self._task = self.history.task
        self._workers = workers
        self.journal = journal
        self._progress = progress
        self._clock = clock or Clock()
        self._to_examine = to_examine or Orders(workers, "examine", self._task)
        self._to_tune = Orders(workers, "tune", self._task)
        self._publisher = Publisher(self.history, journal, progress.note)
        findings = Findings(journal.run, workers.device.versions, self.history.is_invariant)
        self.rechecks = Rechecks(self.history, journal, findings, self._recheck, progress.note)

    def measure_baseline(self) -> None:
        """PyTorch, and then the user's own kernel."""
        history = self.history
        if not history.survey:
            self._begin(f"Compiling and timing the baseline of {self._task.context.name}")
            artifacts = earlier_artifacts(self.journal.database, self._task, self._workers.device)
            start = time.monotonic()
            request = partial(Evaluator.baseline, task=self._task, artifacts=artifacts)
            try:
                history.survey = survey = ask(self._workers, request)
            finally:
                self.journal.add_device_seconds(time.monotonic() - start)
            history.baselines = list(survey.baselines)
            self.journal.set_survey(survey)
            for note in {baseline.note for baseline in survey.baselines} - {""}:
                self._progress.note(note)
        if history.plan.own:
            for position, own in self.measure_alone(history.plan.own, find_ranges=True).items():
                history.baselines[position] = own.lead.baseline.model_copy(
                    update={"own": own.lead.time}
                )
            self.journal.set_baselines(history.baselines)

    def measure_alone(self, candidate: Candidate, find_ranges: bool = False) -> dict[int, Winner]:
        """Its best configuration against PyTorch on each workload, whether it wins or not."""
        self.judge([Entry(candidate=candidate)])
        while True:
            # A configuration that fails its confirmation leaves its place to the next fastest.
            measured = self.history.measured(candidate)
            missing = [i for i in range(len(self._task.workloads)) if i not in measured]
            rankings = {i: self.history.ranking(i, candidate) for i in missing}
            fastest = {i: ranking[0].entry for i, ranking in rankings.items() if ranking}
            if not fastest:
                return measured
            entry, workloads = _by_entry(fastest)[0]
            evaluation = self._confirm(entry, workloads, {}, find_ranges)
            self._record(entry.candidate, evaluation)
            if evaluation.verdict == Verdict.INFRA_ERROR:
                raise InfraError(f"{candidate.name} could not be measured. {evaluation.reason}")

    def judge(self, proposals: Sequence[Proposal]) -> None:
        """Examines those that are new, and tunes the correct ones."""
        entries = []
        for proposal in self.unjudged(proposals):
            self.journal.add_candidate(proposal.candidate)
            if isinstance(proposal, Attempt):
                self._record(proposal.candidate, proposal.evaluation)
            else:
                entries.append(proposal)
        self._run("examine", entries)
        while not self._clock.is_spent and (entries := second_chances(self.history)):
            self._run("examine", entries)
        self._run("tune", self._order_configurations())

    def examine_incumbents(self) -> None:
        """Whatever is left of the budget, since nothing may replace them unmeasured."""
        history = self.history
        for route in (r for n in history.by_weight for r in history.incumbents(n)):
            if route.entry and not history.of(route.entry.candidate):
                origin: Origin = "release" if route.waits_after is None else "model"
                entry = Entry(
                    candidate=again(route.entry.candidate, origin), config=route.entry.config
                )
                self._begin(f"Examining {entry.candidate.name}")
                for _, evaluation in judge_all(self._workers, "examine", self._task, [entry]):
                    self._record(entry.candidate, evaluation)

    def confirm_leaders(self) -> None:
        history = self.history
        self.follow_rollbacks()
        while waiting := finalists(history):
            if any(each.evaluation.stage == "confirm" for each in history.infra_errors):
                return  # the next would meet the same trouble, at the same cost
            entry, workloads = _by_entry(waiting)[0]
            own = {position: own.entry for position, own in history.own.items()}
            evaluation = self._confirm(entry, workloads, own, find_ranges=True)
            attempt = Attempt(candidate=entry.candidate, evaluation=evaluation)
            self._record(entry.candidate, evaluation, wins_in(history, attempt, history.winners))
            for doubt in doubts(history, evaluation):
                self._progress.note(doubt)

    def count(self, candidate: Candidate) -> None:
        """Reads the hardware's counters for its best configuration, where that can be done."""
        history = self.history
        earlier = [a for a in history.attempts if a.evaluation.stage == "profile"]
        ranking = history.ranking(history.by_weight[0], candidate)
        failures = sum(not attempt.evaluation.profiles for attempt in earlier)
        is_futile = failures >= MAX_FAILED_PROFILES or candidate in (a.candidate for a in earlier)
        if history.device.type == "cuda" and ranking and not is_futile:
            self._begin(f"Profiling {candidate.name}")
            request = partial(Evaluator.profile, task=self._task, entry=ranking[0].entry)
            self._record(candidate, ask(self._workers, request))

    def verify_again(self) -> None:
        """Whatever is left of the budget. What fails or loses leaves the release at once."""
        footing = self._publisher.catch_up()
        if not self.history.is_in_bench and (routes := footing.released + self.history.waiting):
            runs = (each.run for each in (footing.current, footing.approval) if each)
            # A hurried run must not take out what was judged with more patience.
            tasks = [self._task, *(find_run(self.journal.database, run).task for run in runs)]
            if self.rechecks.settle(routes, max(task.timeout for task in tasks)):
                self.release()

    def release(self) -> None:
        """Does nothing if the current release is as good. New code may wait for approval."""
        self.follow_rollbacks()
        self.rechecks.mark_what_is_wrong(self.history.released + self.history.waiting)
        self._publisher.publish()

    def follow_rollbacks(self) -> None:
        """One may come at any time, as may a person's decision."""
        self._publisher.catch_up()

    def unjudged(self, proposals: Sequence[Proposal]) -> list[Proposal]:
        """Without those that repeat another."""
        known = {essence(each.source): each for each in self.history.candidates}
        new = []
        for proposal in proposals:
            candidate, key = proposal.candidate, essence(proposal.candidate.source)
            if key not in known:
                known[key] = candidate
                new.append(proposal)
            elif candidate.origin == "model" and known[key].name != candidate.name:
                if candidate not in self.history.repeats:
                    self._progress.note(f"{candidate.name} repeats {known[key].name}.")
                self.history.repeats[candidate] = known[key].name
        return new

    def _run(self, stage: Stage, entries: list[Entry]) -> None:
        if not entries or self._clock.is_spent:
            return
        names = ", ".join(dict.fromkeys(entry.candidate.name for entry in entries))
        self._begin(f"{'Examining' if stage == 'examine' else 'Tuning'} {names}")
        orders = self._to_tune if stage == "tune" else self._to_examine
        for entry, evaluation in judge_all(self._workers, stage, self._task, entries, orders):
            self._record(entry.candidate, evaluation)
            if stage == "examine":
                self._order_configurations()  # they compile while the others are examined
            self._clock.check_deadline()
            if self._clock.is_spent:
                return

    def _order_configurations(self) -> list[Entry]:
        """Triton compiles for each. Native code was built once, by the examination."""
        entries, examination = untried_configurations(self.history), self.history.examination
        unbuilt = (entry for entry in entries if entry.candidate not in self._to_examine.whole)
        self._to_tune.place([e for e in unbuilt if "triton" in examination(e.candidate).languages])
        return entries

    def _confirm(
        self, entry: Entry, workloads: list[int], own: dict[int, Entry], find_ranges: bool
    ) -> Evaluation:
        self._begin(f"Measuring {entry.candidate.name} against the baseline")
        request = partial(
            Evaluator.confirm,
            task=self._task,
            entry=entry,
            workloads=workloads,
            own=own,
            find_ranges=find_ranges,
            artifacts=self.history.survey.artifacts if self.history.survey else "",
        )
        return against_the_survey(self.history, ask(self._workers, partial(retried, request)))

    def _recheck(self, task: Task, entry: Entry, workloads: list[int]) -> Evaluation:
        """Its workloads need not be the run's, so the history takes only a wrong result."""
        history, candidate = self.history, entry.candidate
        self._begin(f"Verifying {candidate.name} again")
        owns = [(self._task.workloads[n].sizes, w.entry) for n, w in history.released_own.items()]
        own = {
            n: theirs
            for n in workloads
            for sizes, theirs in owns
            if sizes == task.workloads[n].sizes and theirs.candidate.source != candidate.source
        }
        request = partial(
            Evaluator.confirm,
            task=task,
            entry=entry,
            workloads=workloads,
            own=own,
            find_ranges=True,
            artifacts=history.survey.artifacts if history.survey else "",
        )
        evaluation = ask(self._workers, partial(retried, request))
        if evaluation.verdict not in WRONG:
            self.journal.add_device_seconds(evaluation.seconds)
        elif known := history.of(candidate):
            self._record(known[0].candidate, evaluation)
        else:
            self._record(again(candidate), evaluation.model_copy(update={"stage": "examine"}))
        return evaluation

    def _begin(self, activity: str) -> None:
        self._clock.check_deadline()
        self._progress.doing(activity)

    def _record(
        self, candidate: Candidate, evaluation: Evaluation, wins: Sequence[Lead] = ()
    ) -> None:
        history, attempt = self.history, Attempt(candidate=candidate, evaluation=evaluation)
        history.add(attempt)
        revoked = [win for win in history.wins if not history.stands(win.entry)]
        self.journal.add_attempt(attempt, wins, revoked)
        self.journal.set_seconds(self._clock.seconds)
        history.wins = [win for win in history.wins if win not in revoked]
        history.wins += [Winner(entry=attempt.entry, lead=lead) for lead in wins]
        if evaluation.verdict == Verdict.INVALID_TASK:
            raise InvalidTask(evaluation.reason)
        self._progress.judged(attempt)


def _by_entry(entries: dict[int, Entry]) -> list[tuple[Entry, list[int]]]:
    """Workloads that share a finalist share its fresh process."""
    groups: dict[str, tuple[Entry, list[int]]] = {}
    for workload, entry in entries.items():
        groups.setdefault(entry.model_dump_json(), (entry, []))[1].append(workload)
    return list(groups.values())
