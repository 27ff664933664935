"""Decides what a run's release holds."""

from collections.abc import Mapping

from warpsmith.storage.records import Release, Route, Run, Winner


def next_routes(run: Run, own: Mapping[int, Winner], current: Release | None) -> list[Route] | None:
    """The routes of a new release, or None if the current one stands.

    `own` has the workloads on which the user's own kernel beats PyTorch.
    """
    if not run.winners:
        return None
    kept: list[Route] = []
    if current and current.context.fingerprint == run.task.context.fingerprint:
        kept = list(current.routes)
    routes = []
    for position, workload in enumerate(run.task.workloads):
        earlier = [route for route in kept if route.workload.sizes == workload.sizes]
        kept = [route for route in kept if route not in earlier]
        found = [
            Route(workload=workload, runs=runs, entry=winner.entry, lead=winner.lead)
            for runs, winner in (("winner", run.winners.get(position)), ("own", own.get(position)))
            if winner
        ]
        if not found and run.status != "finished":
            found = earlier  # a run that was cut short says nothing against them
        baseline = run.baselines[position]
        compiles = baseline.compiled is not None and baseline.compiled < baseline.eager
        routes += found or [Route(workload=workload, runs="compiled" if compiles else "eager")]
    routes += kept
    unchanged = current and current.context.fingerprint == run.task.context.fingerprint
    if current and unchanged and _behaviour(routes) == _behaviour(list(current.routes)):
        return None
    return routes


def _behaviour(routes: list[Route]) -> list[str]:
    """What runs where, without the times, which differ in every measurement."""
    return sorted(
        repr(
            (
                route.workload.sizes,
                route.runs,
                route.entry and (route.entry.candidate.digest, route.entry.config),
                route.lead and route.lead.ranges,
            )
        )
        for route in routes
    )
