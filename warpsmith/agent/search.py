"""The loop: judge what has arrived, confirm whatever takes the lead, and ask for more."""

from warpsmith.agent.budget import near_the_floor, overdraft, why_not_ask, width
from warpsmith.agent.clock import Clock
from warpsmith.agent.library import library_proposals
from warpsmith.agent.model import next_request, proposals_in
from warpsmith.agent.moves import next_move
from warpsmith.agent.precedents import precedents
from warpsmith.agent.progress import Progress
from warpsmith.agent.provider.courier import Courier
from warpsmith.agent.trials import Trials
from warpsmith.errors import InfraError
from warpsmith.evaluators.evaluation import Verdict
from warpsmith.storage.journal import Journal
from warpsmith.storage.mail import exchanges_of
from warpsmith.storage.records import Status
from warpsmith.workers.workers import Workers


class Search:
    def __init__(
        self, workers: Workers, journal: Journal, courier: Courier, progress: Progress, clock: Clock
    ) -> None:
        self.trials = Trials(workers, journal, progress, clock)
        self.history = self.trials.history
        self.clock = clock
        self.journal = journal
        self._database = journal.database
        self._courier = courier
        self._progress = progress
        self._has_begun = False

    def advance(self) -> str:
        """Does all that needs no further reply. Says why the run is over, if it is."""
        history = self.history
        if not self._has_begun:
            self.trials.measure_baseline()
            self.trials.judge(library_proposals(history, self._database, self._progress.note))
            self._has_begun = True
        history.exchanges = exchanges_of(self._database, self.journal.run)
        self.trials.judge(proposals_in(history))
        if not history.plan.batch:
            self._ask()  # so that the model thinks while the leaders are measured
        self.trials.confirm_leaders()
        if reason := self._ended_at_once():
            return reason
        reason = self._ask()
        return "" if history.pending else reason

    def end(self, status: Status, reason: str) -> None:
        """Whatever stopped it, what has won so far is released."""
        self.trials.release()
        self.journal.set_seconds(self.clock.seconds)
        self.journal.end(status, reason)

    def _ended_at_once(self) -> str:
        """Even if replies are still to come."""
        evaluations = [attempt.evaluation for attempt in self.history.attempts]
        if evaluations and all(each.verdict == Verdict.INFRA_ERROR for each in evaluations):
            raise InfraError(f"No candidate could be judged. {evaluations[-1].reason}")
        if self.clock.is_spent:
            return f"Its {self.history.plan.max_seconds:g} s are spent."
        return near_the_floor(self.history)

    def _ask(self) -> str:
        """Keeps the model busy. Says why it asks no more, if it does not."""
        history = self.history
        if reason := self._ended_at_once():
            return reason
        for exchange in history.pending:
            self._courier.send(exchange.request, history.plan)
        while len(history.pending) < width(history):
            if reason := why_not_ask(history):
                return reason
            move = next_move(history)
            if move.kind == "improve" and (leader := history.candidate(move.parent)):
                self.trials.count(leader)
            exchange = next_request(history, move, precedents(history, self._database))
            if reason := overdraft(history, exchange.request):
                return reason
            self.journal.add_request(exchange.request)
            history.exchanges.append(exchange)
            self._courier.send(exchange.request, history.plan)
        return ""
