"""Serves an agent that is not ours: it gets the model's brief, judge and feedback."""

from contextlib import closing
from dataclasses import dataclass
from itertools import count

from warpsmith.agent.brief import as_text, brief
from warpsmith.agent.feedback import feedback_text
from warpsmith.agent.history import History
from warpsmith.agent.library import library_proposals
from warpsmith.agent.moves import leaders
from warpsmith.agent.precedents import precedents
from warpsmith.agent.progress import Progress
from warpsmith.agent.syntax import essence
from warpsmith.agent.trials import Trials
from warpsmith.context.source import ContextSource
from warpsmith.errors import InvalidTask, UnknownName, WarpsmithError, suggestion
from warpsmith.evaluators.device import DeviceType
from warpsmith.evaluators.evaluation import Entry, Task
from warpsmith.kernels.candidate import Candidate
from warpsmith.storage.database import Database
from warpsmith.storage.journal import Journal, add_run
from warpsmith.storage.plan import Plan
from warpsmith.storage.records import Command
from warpsmith.workers.workers import Workers, open_workers


@dataclass(frozen=True)
class Judgement:
    name: str
    verdict: str
    speedup: float | None
    """Over the baseline, if it is correct and was timed."""
    wins: bool
    """Whether it now is the winner on some workload, and so was released."""
    feedback: str


class Desk:
    """Keeps one run open for each context."""

    def __init__(
        self,
        command: Command,
        database: Database,
        workers: Workers,
        progress: Progress,
        timeout: float,
    ) -> None:
        self._command = command
        self._database = database
        self._workers = workers
        self._progress = progress
        self._timeout = timeout
        self._open: dict[str, Trials] = {}
        self._numbers = count(1)

    def brief(self, context: ContextSource) -> str:
        trials = self._trials(context)
        trials.follow_rollbacks()
        history = trials.history
        return as_text(brief(history, None, precedents(history, self._database)))

    def submit(self, context: ContextSource, source: str) -> Judgement:
        """A source that was judged before keeps its verdict."""
        trials = self._trials(context)
        history = trials.history
        history.forget_infra_errors()
        trials.rechecks.obstacle = ""
        trials.follow_rollbacks()
        # The released winners stand first, or a slower kernel could replace them.
        trials.judge(library_proposals(history, self._database))
        trials.examine_incumbents()
        known = (each for each in history.candidates if essence(each.source) == essence(source))
        name = f"submission_{next(self._numbers)}"
        candidate = next(known, Candidate(name=name, source=source, origin="model"))
        trials.judge([Entry(candidate=candidate)])
        trials.confirm_leaders()
        trials.verify_again()
        trials.release()
        if candidate in leaders(history):
            trials.count(candidate)
        return _judgement(history, candidate)

    def feedback(self, context: ContextSource, name: str) -> Judgement:
        history = self._trials(context).history
        named = {candidate.name: candidate for candidate in history.candidates}
        if name not in named:
            hint = suggestion(name, named) or " `brief` lists them."
            raise UnknownName(f"{context.name} has no candidate named {name!r}.{hint}")
        return _judgement(history, named[name])

    def close(self) -> None:
        for trials in self._open.values():
            trials.journal.end("finished")

    def _trials(self, context: ContextSource) -> Trials:
        key = context.model_dump_json(exclude={"filename"})
        if key not in self._open:
            device = self._workers.device
            task = Task.of(context, device.type, self._timeout)
            run = add_run(self._database, self._command, task, device, Plan())
            trials = Trials(self._workers, Journal(self._database, run), self._progress)
            try:
                trials.measure_baseline()
            except WarpsmithError as error:
                is_invalid = isinstance(error, InvalidTask)
                trials.journal.end("invalid" if is_invalid else "failed", str(error))
                raise
            self._open[key] = trials
        return self._open[key]


def brief_for(context: ContextSource, device: DeviceType | None, progress: Progress) -> str:
    progress.doing("Starting the sandbox")
    with (
        closing(Database()) as database,
        open_workers(device, one_is_enough=True) as workers,
        closing(Desk("brief", database, workers, progress, timeout=1)) as desk,
    ):
        return desk.brief(context)


def _judgement(history: History, candidate: Candidate) -> Judgement:
    return Judgement(
        name=candidate.name,
        verdict=history.decisive(candidate).verdict.value,
        speedup=history.speedup(candidate),
        wins=any(each.entry.candidate == candidate for each in history.winners.values()),
        feedback=feedback_text(history, candidate),
    )
