"""Turns a run's winners into a release, and those that are new code into an approval."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile

from warpsmith.agent.bars import Refusal, bars_on
from warpsmith.agent.finals import wins_under_the_bars, without_new_code
from warpsmith.agent.footing import Footing
from warpsmith.agent.history import History
from warpsmith.shipping.release import next_routes, routes_after
from warpsmith.storage.journal import Journal
from warpsmith.storage.queries import find_run
from warpsmith.storage.records import Route, Run, Winner
from warpsmith.storage.routes import joined
from warpsmith.storage.trust import new_code_among


@dataclass
class Publisher:
    history: History
    journal: Journal
    note: Callable[[str], None]
    _skipped: set[str] = field(default_factory=set)

    def catch_up(self) -> Footing:
        """Brings the history up to date with rollbacks, decisions and other runs' releases."""
        history, database = self.history, self.journal.database
        footing, context = Footing.of(history, database), history.task.context
        had_bars, history.bars = bool(history.bars), bars_on(context, footing.releases)
        history.refusals = list(map(Refusal, footing.declined))
        history.released = footing.released
        history.waiting = [r for r in footing.waiting if r.entry and not history.bar_on(r.entry)]
        if history.plan.needs_approval:
            waiting = (route.entry.candidate for route in history.waiting if route.entry)
            candidates = {*history.candidates, *waiting, *(w.entry.candidate for w in history.wins)}
            history.new_code = new_code_among(database, context.name, candidates)
        routes = [*(r for each in footing.releases for r in each.routes), *footing.waiting]
        history.overruled += [
            r for r in routes if self._has_failed(r) and r not in history.overruled
        ]
        has_rollbacks = had_bars or any(each.withdrawn for each in footing.releases)
        if has_rollbacks or history.refusals or history.overruled:
            if (wins := wins_under_the_bars(history)) != history.wins:
                self.journal.set_wins(wins)
                history.wins = wins
            self._tell_what_is_skipped()
        return footing

    def publish(self) -> None:
        """Each step is done again if a rollback, a decision or another run came in between."""
        while not self._release(self.catch_up()):
            pass
        while self.history.plan.needs_approval and not self._propose(self.catch_up()):
            pass

    def _has_failed(self, route: Route) -> bool:
        found = route.recheck
        return found is not None and (found.run, found.outcome) == (self.journal.run, "fails")

    def _tell_what_is_skipped(self) -> None:
        """Those that would have been finalists, and the user's own kernel."""
        history = self.history
        for position in range(len(history.task.workloads)):
            entries = [attempt.entry for attempt in history.ranking(position)]
            ahead = list(takewhile(partial(history.bar_on, workload=position), entries))
            for entry in ahead + [own.entry for n, own in history.own.items() if n == position]:
                bar = history.bar_on(entry, position)
                if bar and (text := bar.explanation(entry.candidate.name)) not in self._skipped:
                    self._skipped.add(text)
                    self.note(text)

    def _release(self, footing: Footing) -> bool:
        run = self._run(without_new_code(self.history))
        routes = next_routes(run, self.history.attempts, self._own(), footing.current)
        if not routes:
            return True
        faults = [r.fault for r in footing.released if r.recheck and r.recheck.run == run.id]
        remarks = list(dict.fromkeys(filter(None, faults)))
        return self.journal.add_release(routes, footing.releases, remarks)

    def _propose(self, footing: Footing) -> bool:
        """What waits is held to the same rule as what is released, so only better replaces it."""
        history, context = self.history, self.history.task.context
        before = joined(history.waiting, footing.released, context.batch_invariant)
        routes = routes_after(self._run(history), history.attempts, self._own(), before) or before
        number = footing.current.number if footing.current else 0
        marked = [self._marked(route, number) for route in routes]
        has_new_code = any(route.waits_after is not None for route in marked)
        if not (history.baselines and (has_new_code or footing.approval)):
            return True
        return self.journal.set_approval(marked * has_new_code, footing.releases, footing.approval)

    def _marked(self, route: Route, release: int) -> Route:
        is_new = route.entry and route.entry.candidate.source in self.history.new_code
        return route.model_copy(update={"waits_after": release if is_new else None})

    def _run(self, history: History) -> Run:
        run = find_run(self.journal.database, self.journal.run)
        return run.model_copy(update={"wins": tuple(history.wins)})

    def _own(self) -> dict[int, Winner]:
        history = self.history
        return {
            position: own
            for position, own in history.own.items()
            if own.lead.wins and history.examination(own.entry.candidate).is_exportable
            if not history.bar_on(own.entry, position)
        }
