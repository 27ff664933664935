"""The two figures that sum a release up."""

from collections.abc import Sequence

from warpsmith.evaluators.evaluation import overall_speedup
from warpsmith.storage.records import Route
from warpsmith.storage.routes import one_for_each


def speedup_of(routes: Sequence[Route]) -> float:
    """A workload without a winner counts as 1."""
    routes = one_for_each(routes)
    speedups = [r.lead.speedup if r.lead and r.runs == "winner" else 1.0 for r in routes]
    return overall_speedup(speedups, [route.workload for route in routes]) if routes else 1.0


def share_of_floor(routes: Sequence[Route]) -> float | None:
    """The weighted geometric mean, over the workloads whose floor is known."""
    known = [
        (baseline.floor / (route.lead.time if route.lead else baseline.best), route.workload)
        for route in one_for_each(routes)
        if (baseline := route.lead.baseline if route.lead else route.baseline) and baseline.floor
    ]
    return overall_speedup(*zip(*known, strict=True)) if known else None
