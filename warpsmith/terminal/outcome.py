"""What `optimize`, `bench` and `resume` print at their end."""

import shlex

from warpsmith.agent.bench import report_on
from warpsmith.agent.optimize import Outcome
from warpsmith.storage.database import Database
from warpsmith.storage.queries import find_run
from warpsmith.storage.records import Run
from warpsmith.terminal.bench import bench_json, print_bench
from warpsmith.terminal.console import counted, out, print_json
from warpsmith.terminal.listings import list_runs
from warpsmith.terminal.results import print_run, run_json


def print_outcome(database: Database, chosen: list[Run], outcome: Outcome, as_json: bool) -> None:
    runs = [find_run(database, run.id) for run in chosen]
    bench = runs[0].bench
    report = report_on(database, bench) if bench else None
    if report and [run.id for run in report.bench.runs] != [run.id for run in runs]:
        report = None
    if as_json:
        value: dict[str, object] = {"runs": list(map(run_json, runs))}
        if report or len(runs) == 1:
            value = bench_json(report) if report else run_json(runs[0])
        value["requests"] = {str(path): count for path, count in outcome.requests.items()}
        print_json(value | ({"error": str(outcome.error)} if str(outcome.error or "") else {}))
        return
    if report:
        print_bench(report)
    elif len(runs) > 1:
        list_runs(runs, as_json=False)
    elif runs[0].baselines:
        print_run(runs[0])
    else:
        return
    waiting = {path: count for path, count in outcome.requests.items() if count}
    for path, count in waiting.items():
        out.print(
            f"\n{path} holds {counted(count, 'request')}, for a Batch API or `warpsmith answer`."
        )
    for run in runs if report or len(runs) > 1 else ():
        if run.approval:
            out.print(f"A winner of {run.task.context.name} waits in approval {run.approval}.")
    words = _next_words(runs, bench if report else None, bool(waiting))
    out.print(f"\nNext: {shlex.join(['warpsmith', *words])}")


def _next_words(runs: list[Run], bench: int | None, is_waiting: bool) -> list[str]:
    # Those that a time limit left behind add their requests to the same file.
    if is_waiting and not any(run.status in ("queued", "interrupted") for run in runs):
        return ["resume", "--results", "RESULTS.jsonl"]
    again = ["resume", *(["--bench", str(bench)] if bench else (str(run.id) for run in runs))]
    if any(run.status not in ("finished", "invalid") for run in runs):
        return again
    if approvals := [run.approval for run in runs if run.approval]:
        return ["approvals", "show", str(approvals[0])]
    if any((run.wins or run.release) and not run.is_rolled_back for run in runs):
        return ["export", "fast_ops", *(run.task.context.name for run in runs if len(runs) == 1)]
    return ["show", str(runs[0].id)] if runs[0].plan.model else [*again, "--model", "NAME"]
