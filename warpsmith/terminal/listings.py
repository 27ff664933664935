"""The lists of ops, winners and runs, and one run in full."""

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from warpsmith.context.context import label
from warpsmith.errors import UnknownName, suggestion
from warpsmith.kernels.catalog import library_kernels, op_names, read_target
from warpsmith.storage.exchange import Exchange
from warpsmith.storage.records import Attempt, Release, Run, Winner
from warpsmith.terminal.console import duration, err, out, print_json, print_table, printable, times
from warpsmith.terminal.results import (
    attempt_json,
    kernel_json,
    print_attempts,
    print_run,
    run_json,
)

if TYPE_CHECKING:
    from warpsmith.shipping.files import Written

FIRST_STEP = "Try `warpsmith optimize cross_entropy`."


def list_ops(as_json: bool) -> None:
    ops = [(source, source.load()) for source in map(read_target, op_names())]
    if as_json:
        print_json(
            [
                {
                    "name": source.name,
                    "inputs": [
                        each.model_dump(include={"name", "axes", "dtype"}) for each in source.inputs
                    ],
                    "workloads": [dict(workload.sizes) for workload in context.workloads],
                    "cpu_workloads": [dict(workload.sizes) for workload in context.cpu_workloads],
                    "kernels": list(library_kernels(source.name)),
                }
                for source, context in ops
            ]
        )
        return
    rows = [
        [
            source.name,
            "\n".join(label(workload.sizes) for workload in context.workloads),
            "\n".join(label(workload.sizes) for workload in context.cpu_workloads),
            ", ".join(library_kernels(source.name)),
        ]
        for source, context in ops
    ]
    print_table(["Op", "On a GPU", "On a CPU", "Kernels"], rows)


def list_winners(releases: Sequence[Release], withdrawn: Sequence[Release], as_json: bool) -> None:
    winners = [
        (release, route.workload, Winner(entry=route.entry, lead=route.lead))
        for release in sorted(releases, key=lambda each: (each.context.name, each.device.kind))
        for route in release.routes
        if route.runs == "winner" and route.entry and route.lead
    ]
    if as_json:
        print_json(
            [
                {
                    "name": release.context.name,
                    "device": release.device.kind,
                    "release": release.number,
                    "sizes": dict(workload.sizes),
                    **kernel_json(winner),
                }
                for release, workload, winner in winners
            ]
        )
    elif winners:
        rows = [
            [
                release.context.name,
                release.device.kind,
                str(release.number),
                label(workload.sizes),
                winner.entry.candidate.name,
                duration(winner.lead.time),
                times(winner.lead.speedup),
            ]
            for release, workload, winner in winners
        ]
        headings = ["Name", "Device", "Release", "Workload", "Winner", "Time", "Speedup"]
        print_table(headings, rows, ["Release", "Time", "Speedup"])
    elif not withdrawn:
        out.print(f"There are no winners yet. {FIRST_STEP}")
    if not as_json:
        for name in sorted({release.context.name for release in withdrawn}):
            out.print(f"Every release of {name} was rolled back. `warpsmith releases` lists them.")


def list_runs(runs: Sequence[Run], as_json: bool) -> None:
    if as_json:
        print_json([run_json(run) for run in runs])
    elif runs:
        rows = [
            [
                str(run.id),
                run.started.astimezone().strftime("%Y-%m-%d %H:%M"),
                f"{f'bench {run.bench}:' if run.bench else run.command} {run.task.context.name}",
                run.device.kind,
                run.status,
                str(run.candidates),
                times(run.speedup),
            ]
            for run in runs
        ]
        headings = ["Run", "Started", "Command", "Device", "Status", "Judged", "Speedup"]
        print_table(headings, rows, ["Run", "Judged", "Speedup"])
    else:
        out.print(f"There are no runs yet. {FIRST_STEP}")


def list_exports(files: "Sequence[Written]", withdrawn: Sequence[Release], as_json: bool) -> None:
    for name in sorted({r.context.name for r in withdrawn} & {file.name for file in files}):
        err.print(f"Every release of {name} was rolled back, so its file calls PyTorch.")
    if as_json:
        print_json([file.model_dump(mode="json") for file in files])
    elif files:
        out.print("\n".join(f"Wrote {file.path}" for file in files))
        where = "there" if all(file.kind == "kernels" for file in files) else f"{files[0].name}.py"
        out.print(f"Import run() from {where}, and call warmup() once at start-up.")
        for folder in (file.path.parent for file in files if file.kind == "package"):
            out.print(f"Or install the package: pip install {shlex.quote(str(folder.absolute()))}")
    else:
        out.print(f"There is no release to export yet. {FIRST_STEP}")


def show_run(
    run: Run, attempts: Sequence[Attempt], exchanges: Sequence[Exchange], as_json: bool
) -> None:
    if as_json:
        evaluations = [attempt_json(attempt) for attempt in attempts]
        asked = [exchange.model_dump(mode="json") for exchange in exchanges]
        print_json({**run_json(run), "evaluations": evaluations, "exchanges": asked})
        return
    if run.command in ("optimize", "mcp"):
        print_run(run)
    else:
        title = f"Run {run.id}: {run.command} {run.task.context.name} on {run.device.kind}"
        out.print(title, style="bold")
    if run.status in ("failed", "invalid"):
        out.print(printable(run.reason))
    if attempts:
        out.print("\nEvaluations", style="bold")
        print_attempts(attempts)
        out.print(f"\nFor a candidate's source: warpsmith show {run.id} NAME")


def show_source(run: Run, attempts: Sequence[Attempt], name: str, as_json: bool) -> None:
    candidates = {attempt.candidate.name: attempt.candidate for attempt in attempts}
    if name not in candidates:
        hint = suggestion(name, candidates) or f" `warpsmith show {run.id}` lists them."
        raise UnknownName(f"Run {run.id} has no candidate named {name!r}.{hint}")
    source = candidates[name].source
    if as_json:
        print_json(candidates[name].model_dump())
    else:
        out.file.write(printable(source) if out.is_terminal else source)
