"""Proposes what a language model writes, once it has seen the task and the last verdicts."""

from collections.abc import Callable, Iterator

from warpsmith.agent.chat import Chat
from warpsmith.agent.history import History
from warpsmith.agent.progress import Progress
from warpsmith.agent.proposer import Proposal
from warpsmith.agent.reply import NoCode, code_in
from warpsmith.context.context import label
from warpsmith.evaluators.evaluation import Entry, Evaluation, Verdict
from warpsmith.kernels.candidate import Candidate
from warpsmith.storage.records import Attempt, Reply
from warpsmith.template import render

RECENT_CANDIDATES = 4
MAX_SHOWN_CHARACTERS = 12_000  # of one source, so that a runaway reply cannot fill the next prompt


class Model:
    def __init__(
        self, chat: Chat, requests: int, keep: Callable[[Reply], None], progress: Progress
    ) -> None:
        self._chat = chat
        self._requests = requests
        self._keep = keep
        self._progress = progress

    def rounds(self, history: History) -> Iterator[list[Proposal]]:
        repeated = None
        for number in range(1, self._requests + 1):
            self._progress.doing(f"Asking {self._chat.model} ({number} of {self._requests})")
            start = starting_point(history)
            reply = self._chat.ask(brief(history, start, repeated))
            self._keep(reply)
            proposal = _proposal(reply, f"reply_{number}", start)
            earlier = history.of(proposal.candidate)
            repeated = earlier[0].candidate.name if earlier else None
            if repeated:
                self._progress.note(f"reply_{number} repeats {repeated}, whose verdict stands.")
            yield [proposal]


def starting_point(history: History) -> Candidate | None:
    """The best kernel so far, or else the user's own, right or wrong."""
    weights = [workload.weight for workload in history.task.workloads]
    if ranking := history.ranking(weights.index(max(weights))):
        return ranking[0].candidate
    return next((a.candidate for a in history.attempts if a.candidate.origin == "user"), None)


def brief(history: History, start: Candidate | None, repeated: str | None) -> list[dict[str, str]]:
    candidates = list({a.candidate.digest: a.candidate for a in history.attempts}.values())
    recent = [_summary(history, candidate) for candidate in candidates[-RECENT_CANDIDATES:]]
    last = candidates[-1] if candidates else None
    mend = last and last != start and last.origin == "model" and history.failure_of(last)
    task = history.task
    request = render(
        "agent/prompts/request.md.jinja",
        source=task.context,
        context=task.context.load(),
        device=history.device,
        workloads=[
            (label(w.sizes), w.weight, baseline, history.winners.get(i))
            for i, (w, baseline) in enumerate(zip(task.workloads, history.baselines, strict=True))
        ],
        recent=recent,
        start=start,
        mend=last if mend and last and "def run" in last.source else None,
        repeated=repeated,
        limit=MAX_SHOWN_CHARACTERS,
    )
    rules = render("agent/prompts/rules.md.jinja", device=history.device)
    return [{"role": "system", "content": rules}, {"role": "user", "content": request}]


def _summary(history: History, candidate: Candidate) -> tuple[str, Evaluation, list[float]]:
    """Its name, the evaluation that decides its verdict, and its best time on each workload."""
    attempts = history.of(candidate)
    if failure := history.failure_of(candidate):
        return candidate.name, failure.evaluation, []
    timings = [attempt.evaluation.timings for attempt in attempts if attempt.evaluation.timings]
    best = [min(timing.time for timing in column) for column in zip(*timings, strict=True)]
    return candidate.name, attempts[0].evaluation, best


def _proposal(reply: Reply, name: str, start: Candidate | None) -> Proposal:
    def candidate(source: str) -> Candidate:
        return Candidate(name=name, source=source, origin="model", parent=start and start.digest)

    try:
        return Entry(candidate=candidate(code_in(reply)))
    except NoCode as error:
        evaluation = Evaluation(stage="examine", verdict=Verdict.BUILD_ERROR, reason=str(error))
        return Attempt(candidate=candidate(reply.text), evaluation=evaluation)
