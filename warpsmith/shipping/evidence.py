"""What a run's evaluations say of a route that was released before it."""

from collections.abc import Iterator, Sequence

from warpsmith.evaluators.evaluation import Evaluation, Lead, Task, Verdict
from warpsmith.storage.records import Attempt, Route

WRONG = (Verdict.INCORRECT, Verdict.REJECTED)


def lead_at(route: Route, attempts: Sequence[Attempt], position: int) -> Lead | None:
    """Its kernel's best, on that workload of the run."""
    own = (each for each in _evaluations(route, attempts) if _is_of_its_config(route, each))
    leads = [lead for each in own for lead in each.leads if lead.workload == position]
    return max(leads, key=lambda lead: lead.speedup, default=None)


def failures_of(route: Route, attempts: Sequence[Attempt]) -> list[Evaluation]:
    """In its configuration, or in the last examination, which stands for all of them."""
    evaluations = list(_evaluations(route, attempts))
    last = next((each for each in reversed(evaluations) if each.stage == "examine"), None)
    return [
        each
        for each in evaluations
        if each.verdict.blames_the_candidate
        if _is_of_its_config(route, each) or (each is last and not each.varies_with_batch)
    ]


def proof_against(
    route: Route, routes: Sequence[Route], task: Task, attempts: Sequence[Attempt]
) -> Evaluation | None:
    """A wrong result needs no second look, unless it may lie where the kernel never served.

    A kernel may count on the sizes of fixed axes. `routes` are all those of its release.
    """
    wrong = next((each for each in failures_of(route, attempts) if each.verdict in WRONG), None)
    if not (wrong and route.entry):
        return None
    source, fixed_in = route.entry.candidate.source, task.context.load().fixed_in
    served = [
        fixed_in(r.workload.sizes) for r in routes if r.entry and r.entry.candidate.source == source
    ]
    return wrong if all(fixed_in(each.sizes) in served for each in task.workloads) else None


def _evaluations(route: Route, attempts: Sequence[Attempt]) -> Iterator[Evaluation]:
    source = route.entry and route.entry.candidate.source
    return (attempt.evaluation for attempt in attempts if attempt.candidate.source == source)


def _is_of_its_config(route: Route, evaluation: Evaluation) -> bool:
    return bool(route.entry) and evaluation.config == ((route.entry and route.entry.config) or {})
