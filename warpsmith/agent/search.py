"""The loop: judge what has arrived, confirm whatever takes the lead, and ask for more."""

from warpsmith.agent.budget import near_the_floor, overdraft, why_not_ask, width
from warpsmith.agent.clock import Clock
from warpsmith.agent.library import library_proposals
from warpsmith.agent.model import next_request, proposals_in
from warpsmith.agent.moves import leaders, next_move
from warpsmith.agent.precedents import precedents
from warpsmith.agent.progress import Progress
from warpsmith.agent.provider.courier import Courier
from warpsmith.agent.trials import Trials
from warpsmith.errors import InfraError
from warpsmith.evaluators.evaluation import Entry
from warpsmith.storage.journal import Journal
from warpsmith.storage.mail import exchanges_of
from warpsmith.storage.records import Status
from warpsmith.workers.pipeline import Orders
from warpsmith.workers.workers import Workers


class Search:
    def __init__(
        self,
        workers: Workers,
        journal: Journal,
        courier: Courier,
        progress: Progress,
        clock: Clock,
        to_examine: Orders,
    ) -> None:
        self.trials = Trials(workers, journal, progress, clock, to_examine)
        self.history = self.trials.history
        self.clock = clock
        self.journal = journal
        self._database = journal.database
        self._courier = courier
        self._progress = progress
        self._library: list[Entry] | None = None

    def advance(self) -> str:
        """Does all that needs no further reply. Says why the run is over, if it is."""
        reason = self._step()
        rechecks = self.trials.rechecks
        if reason and (self.history.infra_errors or rechecks.obstacle):  # the last chance
            self.history.forget_infra_errors()
            rechecks.obstacle = ""
            reason = self._step()
        if reason and rechecks.obstacle:
            raise InfraError(f"{rechecks.obstacle} `warpsmith resume` tries again.")
        if reason and (lost := self.history.infra_errors):
            raise InfraError(
                f"{lost[-1].candidate.name} could not be judged. {lost[-1].evaluation.reason} "
                "`warpsmith resume` tries again."
            )
        return reason

    def end(self, status: Status, reason: str) -> None:
        """Whatever stopped it, what has won so far is released."""
        self.trials.release()
        self.journal.set_seconds(self.clock.seconds)
        self.journal.end(status, reason)

    def _step(self) -> str:
        history = self.history
        if self._library is None:
            self.trials.measure_baseline()
            self.trials.follow_rollbacks()
            self._library = library_proposals(history, self._database, self._progress.note)
        self.trials.judge(self._library)
        self.trials.examine_incumbents()
        history.exchanges = exchanges_of(self._database, self.journal.run)
        self.trials.judge(proposals_in(history))
        if not history.plan.batch:
            self._ask()  # so that the model thinks while the leaders are measured
        self.trials.confirm_leaders()
        self.trials.verify_again()
        if reason := self._ended_at_once():
            return reason
        reason = self._ask()
        return "" if history.pending else reason

    def _ended_at_once(self) -> str:
        """Even if replies are still to come."""
        history = self.history
        if (errors := history.infra_errors) and errors == history.attempts:
            raise InfraError(f"No candidate could be judged. {errors[-1].evaluation.reason}")
        if self.clock.is_spent:
            left = len(self.trials.unjudged(proposals_in(history)))
            rest = f" It has not judged {left} of its replies: resume it with more --max-seconds."
            return f"Its {history.plan.max_seconds:g} s are spent.{rest if left else ''}"
        return near_the_floor(history)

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
            if (parent := history.candidate(move.parent)) and parent in leaders(history):
                self.trials.count(parent)
            exchange = next_request(history, move, precedents(history, self._database))
            if reason := overdraft(history, exchange.request):
                return reason
            self.journal.add_request(exchange.request)
            history.exchanges.append(exchange)
            self._courier.send(exchange.request, history.plan)
        return ""
