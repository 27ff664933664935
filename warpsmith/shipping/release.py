"""Decides what a run's release holds."""

from collections.abc import Mapping, Sequence

from warpsmith.evaluators.evaluation import Baseline, Verdict
from warpsmith.storage.records import Attempt, Release, Route, Run, Winner


def next_routes(
    run: Run, attempts: Sequence[Attempt], own: Mapping[int, Winner], current: Release | None
) -> list[Route] | None:
    """The routes of a new release, or None if the current one stands.

    `own` has the workloads on which the user's own kernel beats PyTorch. An earlier route stays
    until something faster replaces it, or its kernel is shown to be wrong or slower than the
    baseline.
    """
    if not run.baselines:
        return None
    same_context = current and current.context.fingerprint == run.task.context.fingerprint
    before = list(current.routes) if current and same_context else []
    kept = [route for route in before if not _is_wrong(route, attempts)]
    if batch := run.task.context.batch_invariant:
        withdrawn = [Route(workload=route.workload, runs="eager") for route in before]
        routes = _of_one_kernel(run, [route for route in kept if route.entry], batch) or withdrawn
        return None if _behaviour(routes) == _behaviour(before) else routes
    routes = []
    for position, workload in enumerate(run.task.workloads):
        baseline = run.baselines[position]
        earlier = [route for route in kept if route.workload.sizes == workload.sizes]
        kept = [route for route in kept if route not in earlier]
        found = [
            Route(workload=workload, runs=runs, entry=winner.entry, lead=winner.lead)
            for runs, winner in (("winner", run.winners.get(position)), ("own", own.get(position)))
            if winner
        ]
        if any(_was_passed_over(route, attempts, found) for route in earlier):
            found = []
        found = found or [r for r in earlier if not _is_slower(r, attempts, position, baseline)]
        compiles = baseline.compiled is not None and baseline.compiled < baseline.eager
        plain = Route(
            workload=workload, runs="compiled" if compiles else "eager", baseline=baseline
        )
        routes += found or [plain]
    routes += kept
    if current is None and not any(route.entry for route in routes):
        return None
    return None if _behaviour(routes) == _behaviour(before) else routes


def _of_one_kernel(run: Run, earlier: Sequence[Route], batch: str) -> list[Route]:
    """An earlier route goes if a row could meet another kernel in another batch."""
    routes = [
        Route(workload=run.task.workloads[position], runs="winner", entry=w.entry, lead=w.lead)
        for position, w in sorted(run.winners.items())
    ]

    def clashes(old: Route, new: Route) -> bool:
        assert old.lead and new.lead
        pairs = [(ends, new.lead.ranges[a]) for a, ends in old.lead.ranges.items() if a != batch]
        meet = all(
            low <= other_high and other_low <= high
            for (low, high), (other_low, other_high) in pairs
        )
        return old.workload.sizes == new.workload.sizes or (meet and old.entry != new.entry)

    return routes + [old for old in earlier if not any(clashes(old, new) for new in routes)]


def _attempts_at(route: Route, attempts: Sequence[Attempt]) -> list[Attempt]:
    source = route.entry and route.entry.candidate.source
    return [attempt for attempt in attempts if attempt.candidate.source == source]


def _was_passed_over(route: Route, attempts: Sequence[Attempt], found: Sequence[Route]) -> bool:
    """A run that is cut short may have winners, and yet not have met a faster, earlier one."""
    evaluations = (attempt.evaluation for attempt in _attempts_at(route, attempts))
    if not (route.entry and route.lead) or any(
        evaluation.config == route.entry.config or evaluation.verdict != Verdict.CORRECT
        for evaluation in evaluations
        if evaluation.verdict != Verdict.INFRA_ERROR
    ):
        return False
    return all(route.lead.time < each.lead.time for each in found if each.lead)


def _is_wrong(route: Route, attempts: Sequence[Attempt]) -> bool:
    return any(
        evaluation.verdict in (Verdict.INCORRECT, Verdict.REJECTED)
        and (
            (evaluation.stage == "examine" and not evaluation.varies_with_batch)
            or (route.entry and evaluation.config == route.entry.config)
        )
        for evaluation in (attempt.evaluation for attempt in _attempts_at(route, attempts))
    )


def _is_slower(
    route: Route, attempts: Sequence[Attempt], position: int, baseline: Baseline
) -> bool:
    return any(
        attempt.evaluation.timings[position].time > baseline.best
        for attempt in _attempts_at(route, attempts)
        if attempt.evaluation.timings
        and route.entry
        and attempt.evaluation.config == route.entry.config
    )


def _behaviour(routes: list[Route]) -> list[str]:
    """What runs where, without the times and ranges, which differ in every measuring."""
    return sorted(
        repr(
            (
                route.workload.sizes,
                route.runs,
                route.entry and (route.entry.candidate.digest, route.entry.config),
            )
        )
        for route in routes
    )
