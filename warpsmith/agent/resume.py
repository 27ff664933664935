"""Which runs `resume` takes up, and by what plan."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from warpsmith.agent.provider.batch import take_results
from warpsmith.errors import BadInput, RunIsBusy
from warpsmith.storage.database import Database
from warpsmith.storage.jobs import find_job
from warpsmith.storage.queries import find_bench, find_run, last_search
from warpsmith.storage.records import Bench, Run


def chosen_runs(
    database: Database,
    names: Sequence[str],
    bench: int | None,
    results: Sequence[Path],
    note: Callable[[str], None],
) -> list[Run]:
    """Those that are named, or else those that the results answer, or else the last.

    Unless it is named by itself, a run brings the rest of its bench.
    """
    runs = [find_run(database, name) for name in names]
    runs += find_bench(database, bench).runs if bench is not None else ()
    for run in runs:
        if run.command != "optimize":
            raise BadInput(f"Run {run.id} is one of `{run.command}`, which cannot be resumed.")
    answered = [run for path in results for run in take_results(database, path, note)]
    if not runs:
        found = [find_run(database, run) for run in answered] or [last_search(database)]
        runs = [run for run in found if run.bench is None]
        for number in {run.bench for run in found if run.bench is not None}:
            runs += find_bench(database, number).runs
    for run in runs:
        if run.job and not find_job(database, run.job).ended:
            raise RunIsBusy(
                f"Run {run.id} belongs to job {run.job}, which the service resumes by itself. "
                f"Name another run, or first use `warpsmith jobs cancel {run.job}`."
            )
    return [find_run(database, number) for number in sorted({run.id for run in runs})]


def whole_model(database: Database, runs: Sequence[Run]) -> Bench | None:
    """If they are all the parts of one."""
    bench = find_bench(database, runs[0].bench) if runs[0].bench and runs[0].is_of_a_model else None
    return bench if bench and [r.id for r in bench.runs] == [r.id for r in runs] else None


def to_go_on(
    runs: Sequence[Run], changes: Mapping[str, object], note: Callable[[str], None]
) -> list[Run]:
    """With their plans changed. A finished run goes on only under another budget or model.

    An invalid one is tried again only alone, since the cause may have been the machine's memory.
    """
    found = []
    for run in runs:
        plan = run.plan.model_copy(update=changes)
        is_same = plan.model_copy(update={"batch": run.plan.batch}) == run.plan
        if not {"finished": is_same, "invalid": len(runs) > 1}.get(run.status):
            found.append(run.model_copy(update={"plan": plan}))
    if not found:
        note("There is nothing left to do. To search further, raise --max-requests or --patience.")
    # One that fails again must not use up the time of the others.
    return sorted(found, key=lambda run: run.status == "failed")
