"""The loop: propose, examine, tune, and confirm whatever takes the lead."""

from collections.abc import Iterable, Sequence
from functools import partial

from warpsmith.agent.history import History
from warpsmith.agent.progress import Progress
from warpsmith.agent.proposer import Proposal, Proposer
from warpsmith.agent.tuner import untried_configurations
from warpsmith.errors import InfraError, InvalidTask
from warpsmith.evaluators.evaluation import WINNING_MARGIN, Entry, Lead, Task, Verdict
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.kernels.candidate import Candidate
from warpsmith.storage.journal import Journal
from warpsmith.storage.records import Attempt, Winner
from warpsmith.workers.pipeline import Stage, judge_all, retried
from warpsmith.workers.workers import Workers, ask

MAX_FINALS = 2  # for one workload in one round; more would only give luck more chances


class Search:
    def __init__(self, task: Task, workers: Workers, journal: Journal, progress: Progress) -> None:
        self.history = History(task, workers.device)
        self._task = task
        self._workers = workers
        self._journal = journal
        self._progress = progress

    def run(self, own: Candidate | None, proposers: Iterable[Proposer]) -> None:
        self.measure_baseline()
        if own:
            self._join_baseline(self.measure_alone(own, find_ranges=True))
        for proposer in proposers:
            for proposals in proposer.rounds(self.history):
                self._examine(proposals)
                self._tune()
                for _ in range(MAX_FINALS):
                    self._confirm_leaders()
        evaluations = [attempt.evaluation for attempt in self.history.attempts]
        if evaluations and all(each.verdict == Verdict.INFRA_ERROR for each in evaluations):
            raise InfraError(f"No candidate could be judged. {evaluations[-1].reason}")

    def measure_baseline(self) -> None:
        self._progress.doing("Compiling and timing the baseline")
        self.history.baselines = ask(self._workers, partial(Evaluator.baseline, task=self._task))
        self._journal.set_baselines(self.history.baselines)
        for note in {baseline.note for baseline in self.history.baselines} - {""}:
            self._progress.note(note)

    def measure_alone(self, candidate: Candidate, find_ranges: bool = False) -> dict[int, Winner]:
        """Its best configuration against PyTorch on each workload, whether it wins or not."""
        self._examine([Entry(candidate=candidate)])
        self._tune()
        measured: dict[int, Winner] = {}
        while True:
            # A configuration that fails its confirmation leaves its place to the next fastest.
            measured = {i: won for i, won in measured.items() if self.history.stands(won.entry)}
            missing = [i for i in range(len(self._task.workloads)) if i not in measured]
            fastest = {i: ranking[0].entry for i in missing if (ranking := self.history.ranking(i))}
            if not fastest:
                return measured
            entry, workloads = _by_entry(fastest)[0]
            attempt = self._confirm(entry, workloads, find_ranges)
            self._record(attempt)
            for lead in attempt.evaluation.leads:
                measured[lead.workload] = Winner(entry=entry, lead=lead)

    def _join_baseline(self, own: dict[int, Winner]) -> None:
        self.history.own = own
        for position, measured in own.items():
            baseline = measured.lead.baseline.model_copy(update={"own": measured.lead.time})
            self.history.baselines[position] = baseline
        self._journal.set_baselines(self.history.baselines)

    def _examine(self, proposals: Sequence[Proposal]) -> None:
        new = [proposal for proposal in proposals if not self.history.of(proposal.candidate)]
        for proposal in new:
            self._journal.add_candidate(proposal.candidate)
            if isinstance(proposal, Attempt):
                self._record(proposal)
        self._judge("examine", [each for each in new if isinstance(each, Entry)], build_ahead=True)

    def _tune(self) -> None:
        # Triton compiles for each configuration. Native code was built once, by the examination.
        triton: list[Entry] = []
        native: list[Entry] = []
        for entry in untried_configurations(self.history):
            languages = self.history.examination(entry.candidate).languages
            (triton if "triton" in languages else native).append(entry)
        self._judge("tune", native, build_ahead=False)
        self._judge("tune", triton, build_ahead=True)

    def _judge(self, stage: Stage, entries: list[Entry], build_ahead: bool) -> None:
        if entries:
            names = ", ".join(dict.fromkeys(entry.candidate.name for entry in entries))
            self._progress.doing(f"{'Examining' if stage == 'examine' else 'Tuning'} {names}")
        for entry, evaluation in judge_all(self._workers, stage, self._task, entries, build_ahead):
            self._record(Attempt(candidate=entry.candidate, evaluation=evaluation))

    def _confirm_leaders(self) -> None:
        positions = range(len(self._task.workloads))
        finalists = {i: entry for i in positions if (entry := self._finalist(i))}
        for entry, workloads in _by_entry(finalists):
            if self.history.stands(entry):
                attempt = self._confirm(entry, workloads, find_ranges=True)
                wins = [lead for lead in attempt.evaluation.leads if self._takes_over(lead)]
                self._record(attempt, wins)
                self.history.wins += [Winner(entry=entry, lead=lead) for lead in wins]

    def _finalist(self, workload: int) -> Entry | None:
        """The fastest claim that is yet to be confirmed, if it would be the best so far."""
        history = self.history
        best = history.baselines[workload].best
        for holder in filter(None, (history.own.get(workload), history.winners.get(workload))):
            claims = [a for a in history.ranking(workload) if a.entry == holder.entry]
            best = min(
                best, holder.lead.time, *(a.evaluation.timings[workload].time for a in claims)
            )
        for attempt in history.ranking(workload):
            if attempt.evaluation.timings[workload].time * WINNING_MARGIN >= best:
                break
            is_own = attempt.candidate.origin == "user"
            if not is_own and not history.was_confirmed(attempt.entry, workload):
                return attempt.entry
        return None

    def _takes_over(self, lead: Lead) -> bool:
        holder = self.history.winners.get(lead.workload)
        return lead.wins and (holder is None or lead.speedup > holder.lead.speedup)

    def _confirm(self, entry: Entry, workloads: list[int], find_ranges: bool) -> Attempt:
        self._progress.doing(f"Measuring {entry.candidate.name} against the baseline")
        request = partial(
            Evaluator.confirm,
            task=self._task,
            entry=entry,
            workloads=workloads,
            own={position: own.entry for position, own in self.history.own.items()},
            find_ranges=find_ranges,
        )
        return Attempt(
            candidate=entry.candidate, evaluation=ask(self._workers, partial(retried, request))
        )

    def _record(self, attempt: Attempt, wins: Sequence[Lead] = ()) -> None:
        self._journal.add_attempt(attempt, wins)
        self.history.attempts.append(attempt)
        for win in [win for win in self.history.wins if not self.history.stands(win.entry)]:
            self.history.wins.remove(win)
            self._journal.revoke(win)
        if attempt.evaluation.verdict == Verdict.INVALID_TASK:
            raise InvalidTask(attempt.evaluation.reason)
        self._progress.judged(attempt)


def _by_entry(entries: dict[int, Entry]) -> list[tuple[Entry, list[int]]]:
    """Workloads that share a finalist share its fresh process."""
    groups: dict[str, tuple[Entry, list[int]]] = {}
    for workload, entry in entries.items():
        groups.setdefault(entry.model_dump_json(), (entry, []))[1].append(workload)
    return list(groups.values())
