"""The route of a run's result."""

from warpsmith.context.context import Workload
from warpsmith.evaluators.evaluation import Baseline, Entry, Lead
from warpsmith.service.api.errors import documented
from warpsmith.service.api.replies import Measured, Run
from warpsmith.service.api.routing import Number, Stored, new_router
from warpsmith.storage.queries import find_run

router = new_router("runs")


@router.get("/{id}", responses=documented(404))
def get_run(id: Number, database: Stored) -> Run:
    """What it has found so far."""
    run, workloads = find_run(database, id), []
    baselines = dict(enumerate(run.baselines))
    for position, workload in enumerate(run.task.workloads):
        winner = run.winners.get(position)
        entry, lead = (winner.entry, winner.lead) if winner else (None, None)
        workloads.append(measured(workload, baselines.get(position), entry, lead))
    derived = {"name": run.task.context.name, "device": run.device.kind, "cost": run.usage.cost}
    return Run.model_validate(
        dict(run) | derived | {"speedup": run.speedup, "workloads": workloads}
    )


def measured(
    workload: Workload, baseline: Baseline | None, entry: Entry | None, lead: Lead | None
) -> Measured:
    baseline = lead.baseline if lead else baseline
    return Measured(
        sizes=dict(workload.sizes),
        floor_us=baseline.floor if baseline else None,
        baseline_us=baseline.best if baseline else None,
        kernel=entry.candidate.name if entry else None,
        time_us=lead.time if lead else None,
        speedup=lead.speedup if lead else None,
    )
