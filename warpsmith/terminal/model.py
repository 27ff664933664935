"""What a search over a model's parts found, and what that should gain for the whole."""

from rich.text import Text

from warpsmith.agent.gain import Estimate, estimate, part_of
from warpsmith.context.capture import Capture, Phase
from warpsmith.storage.exchange import Usage
from warpsmith.storage.records import Bench, Run
from warpsmith.terminal.console import Cell, duration, out, print_table, printable, times
from warpsmith.terminal.results import run_json, spending, usage_json


def model_json(bench: Bench, capture: Capture) -> dict[str, object]:
    whole = estimate(capture, bench.runs, *capture.totals)
    phases = {phase: estimate(capture, bench.runs, phase) for phase in capture.totals}
    return {
        "bench": bench.id,
        "name": capture.model,
        "speedup": whole.speedup if any(run.wins for run in bench.runs) else None,
        "speedup_over_eager": whole.over_eager,
        "candidates": sum(run.candidates for run in bench.runs),
        "phases": {
            phase: {f"{name}_us": time for name, time in vars(each).items()}
            for phase, each in phases.items()
        },
        **usage_json(_usage(bench)),
        "runs": [run_json(run) | {"share": _share(capture, run)} for run in bench.runs],
    }


def print_model(bench: Bench, capture: Capture) -> None:
    title = f"Bench {bench.id}: {printable(capture.model)} on {bench.runs[0].device.kind}"
    out.print(f"\n{title}\n", style="bold")
    figures = ["Share", "Candidates", "Replies", "Speedup"]
    rows = [_row(capture, run) for run in bench.runs]
    print_table(["Run", "Context", "Status", *figures], rows, ["Run", *figures])
    out.print()
    for run in bench.runs:
        if run.status in ("invalid", "failed"):
            out.print(printable(f"Run {run.id}, {run.status}: {run.reason}"))
    spans: dict[str, tuple[Phase, ...]] = {phase.capitalize(): (phase,) for phase in capture.totals}
    spans |= {"In all": (*capture.totals,)} if len(spans) > 1 else {}
    figures = ["Eager", "Baseline", "With winners", "Speedup", "Over eager"]
    expected = [[k, *_cells(estimate(capture, bench.runs, *each))] for k, each in spans.items()]
    print_table(["Expected", *figures], expected, figures)
    out.print(
        "\nThese are estimates from each part's share of the eager time. The baseline has each "
        "part in the best of eager and compiled."
    )
    if bench.plan.model:
        out.print(f"{spending(_usage(bench))}.")
    else:
        out.print("No model was asked: these are the library's kernels and earlier winners.")
    if bench.plan.max_seconds is not None and any(r.status == "queued" for r in bench.runs):
        out.print("To reach the queued parts, resume with more --max-seconds.")


def _row(capture: Capture, run: Run) -> list[Cell]:
    counts = [f"{_share(capture, run):.1%}", str(run.candidates), str(run.usage.replies)]
    speedup = Text(times(run.speedup), "bold green" if run.speedup else "")
    return [str(run.id), run.task.context.name, run.status, *counts, speedup]


def _cells(each: Estimate) -> list[str]:
    return [*map(duration, vars(each).values()), times(each.speedup), times(each.over_eager)]


def _share(capture: Capture, run: Run) -> float:
    return part_of(capture, run).time_in(*capture.totals) / sum(capture.totals.values())


def _usage(bench: Bench) -> Usage:
    return Usage.total([run.usage for run in bench.runs])
