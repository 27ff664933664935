"""Decides what a run's release holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from warpsmith.evaluators.evaluation import Lead
from warpsmith.shipping.evidence import lead_at, proof_against
from warpsmith.shipping.margins import BASELINE_MARGIN, outpaces, surely_loses, surely_wins
from warpsmith.storage.records import Attempt, Release, Route, Run, Winner
from warpsmith.storage.routes import (
    are_same,
    bounded,
    is_same,
    is_same_route,
    joined,
    routes_in,
    serving,
)

_Kernel = Literal["winner", "own"]


def next_routes(
    run: Run, attempts: Sequence[Attempt], own: Mapping[int, Winner], current: Release | None
) -> list[Route] | None:
    """The routes of a new release, or None if the current one stands.

    `own` has the workloads on which the user's own kernel beats PyTorch. An earlier route stays
    until something outpaces it, or this run has found a fault in it.
    """
    is_of_this_context = current and current.context.fingerprint == run.task.context.fingerprint
    before = routes_in(current) if is_of_this_context else []
    routes = routes_after(run, attempts, own, before)
    if not routes or (current is None and not any(route.entry for route in routes)):
        return None
    return routes


def routes_after(
    run: Run, attempts: Sequence[Attempt], own: Mapping[int, Winner], before: Sequence[Route]
) -> list[Route] | None:
    """None if they would be no better than those before."""
    if not run.baselines:
        return None
    kept = [_mended(route, before, run, attempts) for route in before]
    is_mended = kept != list(before)
    served = [route.workload.sizes for route in kept if route.entry]
    kept = [route for route in kept if route.entry or route.workload.sizes not in served]
    choice, batch = _Choice(run, attempts, kept), run.task.context.batch_invariant
    if batch:
        new = choice.one_kernel()
        routes = joined(new, [route for route in kept if route.entry], batch) or kept
    else:
        positions = range(len(run.task.workloads))
        new = [route for n in positions for route in choice.at(n, own.get(n))]
        places = [route.workload.sizes for route in new]
        routes = new + [route for route in kept if route.workload.sizes not in places]
    # A person who names a workload looks for it in the release. Traffic only drifts.
    is_drift = run.job is not None and before and all(map(choice.changes_nothing, new))
    if not is_mended and (is_drift or are_same(routes, before)):
        return None
    return bounded(routes, [workload.sizes for workload in run.task.workloads])


def _mended(route: Route, routes: Sequence[Route], run: Run, attempts: Sequence[Attempt]) -> Route:
    """What another run found against it, a person has overruled by a rollback."""
    recheck = route.recheck if route.recheck and route.recheck.run == run.id else None
    if proof_against(route, routes, run.task, attempts) or (recheck and recheck.outcome == "fails"):
        return Route(workload=route.workload, runs="eager")  # or a neighbour's range would serve
    if recheck and recheck.outcome == "narrows":
        narrower = {"lead": recheck.lead, "versions": recheck.versions, "recheck": None}
        return route.model_copy(update=narrower)
    return route


@dataclass(frozen=True)
class _Choice:
    """Between a run's winners and the routes that are kept."""

    run: Run
    attempts: Sequence[Attempt]
    kept: Sequence[Route]

    def at(self, position: int, own: Winner | None) -> list[Route]:
        """The routes of one workload. There is none if a neighbour goes on serving it."""
        workload = self.run.task.workloads[position]
        here = [
            route.model_copy(update={"workload": workload})  # its weight may have changed
            for route in self.kept
            if route.workload.sizes == workload.sizes
        ]
        kernels = [route for route in here if route.entry]
        owns = [route for route in here if route.runs == "own"]
        winner = self.run.winners.get(position)
        if own and not any(self._is_as_good(route, own, position) for route in owns):
            won = [self._route(position, "winner", winner)] if winner else []
            return [*won, self._route(position, "own", own)]
        rival = kernels[0] if kernels else serving(self.kept, workload.sizes)
        if winner and self._replaces(winner, rival, position):
            return [self._route(position, "winner", winner), *owns]
        if kernels:
            return kernels
        if rival and rival.entry:
            return self._near(rival, position)
        return [self._plain(position, next(iter(here), None))]

    def one_kernel(self) -> list[Route]:
        """Under batch invariance, the run's winners replace all of what serves or none of it."""
        winners, workloads = sorted(self.run.winners.items()), self.run.task.workloads
        new = [self._route(position, "winner", winner) for position, winner in winners]
        rivals = [serving(self.kept, route.workload.sizes) for route in new]
        pairs = zip(rivals, winners, strict=True)
        leads = [self._lead_of(rival, n) if rival else None for rival, (n, _) in pairs]
        if new and all(leads) and not all(map(self.changes_nothing, new)):
            ours, weighed = [w.lead for _, w in winners], [workloads[n] for n, _ in winners]
            if not outpaces(ours, list(filter(None, leads)), weighed, self.run.device):
                return []
        return new

    def changes_nothing(self, route: Route) -> bool:
        """That is worth a release: the same kernel serves its workload already, or none does."""
        if any(is_same_route(route, each) for each in self.kept):
            return True
        server = serving(self.kept, route.workload.sizes)
        if server and server.workload.sizes == route.workload.sizes:
            return False
        return route.runs != "own" and is_same(route.entry, server.entry if server else None)

    def _near(self, neighbour: Route, position: int) -> list[Route]:
        """Where nothing has beaten the kernel whose ranges hold this workload."""
        lead, is_named = self._lead_of(neighbour, position), self.run.job is None
        if lead and (not lead.wins if is_named else surely_loses(lead, self.run.device)):
            return [self._plain(position, None)]
        wins = [w for w in self.run.wins if is_same(w.entry, neighbour.entry)]
        wins = [w for w in wins if is_named and w.lead.workload == position]
        runs: _Kernel = "own" if neighbour.runs == "own" else "winner"
        return [self._route(position, runs, win) for win in wins[-1:]]

    def _replaces(self, winner: Winner, rival: Route | None, position: int) -> bool:
        if not (rival and rival.entry):
            return not rival or surely_wins(winner.lead, self.run.device)
        if is_same(rival.entry, winner.entry):
            return rival.runs == "winner"  # only its figures are newer
        if rival.runs == "own" and winner.lead.baseline.own:  # the two have taken turns
            return True
        lead, workloads = self._lead_of(rival, position), [self.run.task.workloads[position]]
        return not lead or outpaces([winner.lead], [lead], workloads, self.run.device)

    def _is_as_good(self, route: Route, own: Winner, position: int) -> bool:
        """Another file of the user's always takes its place, and another configuration may."""
        assert route.entry
        if route.entry.candidate.source != own.entry.candidate.source:
            return False
        return is_same(route.entry, own.entry) or not self._replaces(own, route, position)

    def _lead_of(self, route: Route, position: int) -> Lead | None:
        """As this run measured it. A bench does not, nor a run that the route has overtaken."""
        measured = lead_at(route, self.attempts, position)
        if route.workload.sizes != self.run.task.workloads[position].sizes:
            return measured
        if route.recheck and route.recheck.lead:
            is_ours = route.recheck.run == self.run.id
            return route.recheck.lead if is_ours else measured or route.recheck.lead
        return measured or route.lead

    def _plain(self, position: int, earlier: Route | None) -> Route:
        """It keeps to eager or compiled, unless it never had the choice."""
        baseline = self.run.baselines[position]
        if earlier and earlier.baseline:
            is_late = baseline.compiled and baseline.compiled * BASELINE_MARGIN < baseline.eager
            if earlier.baseline.compiled or not is_late:
                return earlier
        compiles = baseline.compiled is not None and baseline.compiled < baseline.eager
        return Route(
            workload=self.run.task.workloads[position],
            runs="compiled" if compiles else "eager",
            baseline=baseline,
            versions=self.run.device.versions,
        )

    def _route(self, position: int, runs: _Kernel, winner: Winner) -> Route:
        """A run that was resumed after an upgrade must not bring its older figures back."""
        route = Route(
            workload=self.run.task.workloads[position],
            runs=runs,
            entry=winner.entry,
            lead=winner.lead,
            versions=self.run.device.versions,
        )
        same = (each for each in self.kept if is_same_route(each, route))
        return next((each for each in same if each.verified_under != route.versions), route)
