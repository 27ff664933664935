"""Verifies released kernels again: after an upgrade, or when a run has seen one fail or lose."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from warpsmith.agent.findings import Findings, conclusion
from warpsmith.agent.history import History
from warpsmith.context.context import label
from warpsmith.evaluators.evaluation import Entry, Evaluation, Lead, Task, Verdict
from warpsmith.shipping.evidence import WRONG, failures_of, lead_at, proof_against
from warpsmith.storage.journal import Journal
from warpsmith.storage.records import Recheck, Route
from warpsmith.storage.routes import is_same, serving, upgrade


@dataclass
class Rechecks:
    """What it finds is stored with each route, so that no run repeats it."""

    history: History
    journal: Journal
    findings: Findings
    """Under the workers' versions, which after a resume may not be the run's."""
    measure: Callable[[Task, Entry, list[int]], Evaluation]
    """Verifies it, and times it against the baseline at these positions of the task's workloads."""
    note: Callable[[str], None]
    obstacle: str = ""
    """Why the machine could not verify a kernel. Nothing more is tried until it is cleared."""
    _impossible: list[Route] = field(default_factory=list)

    def mark_what_is_wrong(self, routes: Sequence[Route]) -> bool:
        """It needs no device. Says whether there was any."""
        task, attempts = self.history.task, self.history.attempts
        proofs = [(route, proof_against(route, routes, task, attempts)) for route in routes]
        found = [(r, self.findings.of_failure(r, proof)) for r, proof in proofs if proof]
        for route, recheck in found:
            if not (self._is_done(route) and route.recheck and route.recheck.outcome == "fails"):
                self._store(route, recheck)
        return bool(found)

    def settle(self, routes: Sequence[Route], timeout: float) -> bool:
        """Says whether it has found a fault."""
        has_fault = self.mark_what_is_wrong(routes)
        doubted = [] if self.obstacle else [r for r in routes if self._is_in_doubt(r, routes)]
        if stale := [route for route in doubted if route.entry and self.findings.is_stale(route)]:
            change = upgrade(stale[0].verified_under or {}, self.findings.versions)
            self.note(f"The earlier winners are verified again, since {change}.")
        while doubted and not self.obstacle:
            group = [route for route in doubted if self._are_alike(route, doubted[0])]
            doubted = [route for route in doubted if route not in group]
            for route, recheck in self._conclusions(group, routes, timeout):
                if recheck.outcome != "fails":
                    recheck = self._failure_within(route, routes, timeout) or recheck
                if self.obstacle:
                    break
                self._store(route, recheck)
                has_fault |= recheck.outcome != "holds"
        if stale and not (has_fault or self.obstacle or self._impossible):
            self.note("All of the earlier winners hold.")
        return has_fault

    def _store(self, route: Route, recheck: Recheck) -> None:
        self.journal.set_recheck(route, recheck)
        if recheck.reason:
            what = "Its ranges are cut" if recheck.outcome == "narrows" else "It is taken out there"
            self.note(f"{recheck.reason} {what}.")

    def _is_done(self, route: Route) -> bool:
        is_ours = route.recheck and route.recheck.run == self.journal.run
        return bool(is_ours) and not self.findings.is_stale(route)

    def _is_in_doubt(self, route: Route, routes: Sequence[Route]) -> bool:
        task, attempts = self.history.task, self.history.attempts
        if self._is_done(route) or route in self._impossible:
            return False
        if not route.entry:  # only an upgrade is a reason to choose between eager and compiled
            return self.findings.is_stale(route) and self._position_of(route) is not None
        if proof_against(route, routes, task, attempts):
            return False
        is_behind = any(each.reason for each in self._found_by_the_run(route))
        has_failed = bool(route.fault or failures_of(route, attempts))
        return self.findings.is_stale(route) or has_failed or is_behind

    def _conclusions(
        self, group: list[Route], routes: Sequence[Route], timeout: float
    ) -> Iterator[tuple[Route, Recheck]]:
        """Routes of one entry share its process. A failure there is pinned down route by route."""
        if (entry := group[0].entry) is None:
            for route in group:
                baseline = self.history.baselines[self._position_of(route) or 0]
                yield route, self.findings.of_pytorch(route, baseline)
            return
        pending = [(route, self._found_by_the_run(route)) for route in group]
        # Other workloads go along, since the axes that differ among them decide the ranges.
        company = [route for route in routes if self._fixed(route) == self._fixed(group[0])]
        while True:
            yield from ((route, last) for route, found in pending if (last := conclusion(found)))
            if not (pending := [each for each in pending if not conclusion(each[1])]):
                return
            batch = pending if company else pending[:1]
            task = self._task_for(company or [batch[0][0]], timeout)
            sizes = [workload.sizes for workload in task.workloads]
            evaluation = self.measure(
                task, entry, [sizes.index(r.workload.sizes) for r, _ in batch]
            )
            if evaluation.verdict == Verdict.INFRA_ERROR:
                self.obstacle = (
                    f"{entry.candidate.name} was not verified again. {evaluation.reason}"
                )
                return
            if evaluation.verdict in WRONG:
                yield from ((r, self.findings.of_failure(r, evaluation)) for r in group)
                return
            if evaluation.verdict == Verdict.CORRECT:
                for (route, found), lead in zip(batch, evaluation.leads, strict=True):
                    found.append(self.findings.of_lead(route, lead))
            elif len(sizes) > 1:
                company = []
            elif evaluation.verdict == Verdict.INVALID_TASK:
                self._impossible.append(pending.pop(0)[0])
                self.note(f"{entry.candidate.name} cannot be verified again. {evaluation.reason}")
            else:
                batch[0][1].append(self.findings.of_failure(batch[0][0], evaluation))

    def _failure_within(
        self, route: Route, routes: Sequence[Route], timeout: float
    ) -> Recheck | None:
        """The run's failure may have been on a workload within its ranges."""
        if not failures_of(route, self.history.attempts):
            return None
        line = [r for r in routes if (r.waits_after is None) == (route.waits_after is None)]
        for workload in self.history.task.workloads:
            if workload.sizes != route.workload.sizes and serving(line, workload.sizes) is route:
                alone = [route.model_copy(update={"workload": workload})]
                for _, found in self._conclusions(alone, alone, timeout):
                    if found.outcome == "fails" and not found.lead:
                        return found
        return None

    def _found_by_the_run(self, route: Route) -> list[Recheck]:
        attempts, position = self.history.attempts, self._position_of(route)
        lead: Lead | None = None
        if position is not None and not failures_of(route, attempts):
            lead = lead_at(route, attempts, position)
        if lead and position not in self.history.released_own:
            pytorch = lead.baseline.model_copy(update={"own": None})
            lead = lead.model_copy(update={"baseline": pytorch})
        found = [self.findings.of_lead(route, lead)] if lead else []
        # Among other workloads than the release's, other ranges are tried.
        return [each for each in found if each.outcome != "narrows"]

    def _position_of(self, route: Route) -> int | None:
        """Among the run's workloads, if what the run has measured there still counts."""
        sizes = [workload.sizes for workload in self.history.task.workloads]
        counts = self.history.device.versions == self.findings.versions
        return (
            sizes.index(route.workload.sizes) if counts and route.workload.sizes in sizes else None
        )

    def _fixed(self, route: Route) -> Mapping[str, int]:
        """A kernel may count on these."""
        return self.history.task.context.load().fixed_in(route.workload.sizes)

    def _are_alike(self, one: Route, other: Route) -> bool:
        return is_same(one.entry, other.entry) and self._fixed(one) == self._fixed(other)

    def _task_for(self, routes: Sequence[Route], timeout: float) -> Task:
        """The run's own where it can be, for which the judge has its cases and baselines."""
        task = self.history.task
        workloads = {label(route.workload.sizes): route.workload for route in routes}
        if set(workloads) != {label(each.sizes) for each in task.workloads}:
            task = task.model_copy(update={"workloads": tuple(workloads.values())})
        return task.model_copy(update={"timeout": timeout})
