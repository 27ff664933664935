"""Takes runs as far as they can go. While one waits for its model, the next has the device."""

import math
from collections.abc import Iterable, Sequence
from contextlib import ExitStack

from warpsmith.agent.clock import Clock, Paused
from warpsmith.agent.history import History
from warpsmith.agent.model import proposals_in
from warpsmith.agent.progress import Progress
from warpsmith.agent.provider.courier import Courier
from warpsmith.agent.search import Search
from warpsmith.errors import InvalidTask, StorageFailed, WarpsmithError
from warpsmith.evaluators.evaluation import Entry
from warpsmith.storage.database import Database
from warpsmith.storage.journal import Journal
from warpsmith.storage.queries import find_run
from warpsmith.storage.records import Run, Status
from warpsmith.workers.pipeline import Orders
from warpsmith.workers.workers import Workers

LONGEST_WAIT_SECONDS = 60  # so that a kill loses little of the time that a run has taken
RUNS_BUILT_AHEAD = 2  # the one that begins and the next; more could go to waste at a time limit


class Campaign:
    def __init__(
        self,
        database: Database,
        workers: Workers,
        courier: Courier,
        progress: Progress,
        deadline: float = math.inf,
    ) -> None:
        self.error: BaseException | None = None
        """What cut a run short, or all of them."""
        self._database = database
        self._workers = workers
        self._courier = courier
        self._progress = progress
        self._deadline = deadline
        self._open: list[Search] = []
        self._orders: dict[int, Orders] = {}

    def take_turns(self, turns: Iterable[Run]) -> None:
        """One at a time, for turns that depend on how the last one went."""
        for run in turns:
            if not self.carry_on([run]) or self._courier.error:
                self.error = self.error or self._courier.error
                return

    def carry_on(self, runs: Sequence[Run]) -> bool:
        """False if the command must end."""
        ending: tuple[Status, str] = ("failed", "It met a fault in warpsmith.")
        is_a_set = len(runs) > 1 or any(run.bench for run in runs)
        try:
            for position, run in enumerate(runs):
                if not self._courier.error:
                    for coming in runs[position : position + RUNS_BUILT_AHEAD]:
                        self._build_ahead(coming)
                    self._advance(self._search(run), is_a_set)
            while self._open and self._wait():
                for search in list(self._open):
                    self._advance(search, is_a_set)
            if self._courier.error and (self._open or len(runs) > 1):
                raise self._courier.error
            ending = ("waiting", "Its requests wait for the results of a batch.")
            return True
        except Paused:
            ending = ("interrupted", "The command reached its --time-limit.")
        except KeyboardInterrupt as interrupt:
            self.error, ending = interrupt, ("interrupted", "")
        except WarpsmithError as error:
            self.error, ending = error, ("failed", str(error))
        finally:
            for search in self._open:
                search.end(*ending)
            self._open.clear()
        return False

    def _build_ahead(self, run: Run) -> None:
        """The replies of a batch compile while earlier runs have the device."""
        if run.id not in self._orders:
            history = History.load(self._database, run.id)
            new = (each for each in proposals_in(history) if not history.of(each.candidate))
            self._orders[run.id] = orders = Orders(self._workers, "examine", run.task)
            orders.place([each for each in new if isinstance(each, Entry)], whole=True)

    def _search(self, run: Run) -> Search:
        Clock(deadline=self._deadline).check_deadline()
        journal = Journal(self._database, run.id)
        journal.set_plan(run.plan)
        spent = find_run(self._database, run.id).seconds  # another command may have added some
        clock = Clock(spent, run.plan.max_seconds, self._deadline)
        orders = self._orders.pop(run.id)
        search = Search(self._workers, journal, self._courier, self._progress, clock, orders)
        self._open.append(search)
        return search

    def _advance(self, search: Search, is_a_set: bool) -> None:
        """One problem's failure does not end the others."""
        status: Status = "finished"
        try:
            with search.clock.running():
                reason = search.advance()
        except StorageFailed:
            raise
        except WarpsmithError as error:
            # A task that has been judged is valid, and a bench must not lose it from its count.
            is_invalid = isinstance(error, InvalidTask) and not search.history.survey
            status, reason = "invalid" if is_invalid else "failed", str(error)
            if not (is_a_set and status == "invalid"):
                self.error = self.error or error
        if reason:
            self._open.remove(search)
            search.end(status, reason)
            if is_a_set:
                self._progress.note(f"{search.history.task.context.name}: {reason}")

    def _wait(self) -> bool:
        """False once no reply can come in this process."""
        if not self._courier.is_busy:
            return False
        models = ", ".join({search.history.plan.model or "" for search in self._open})
        self._progress.doing(f"Waiting for {models}")
        with ExitStack() as stack:
            for search in self._open:
                stack.enter_context(search.clock.running())
            self._courier.wait(min(LONGEST_WAIT_SECONDS, *(s.clock.left for s in self._open)))
        for search in self._open:
            search.clock.check_deadline()
            search.journal.set_seconds(search.clock.seconds)
        return True
