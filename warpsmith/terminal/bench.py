"""A bench's report, as a table or as JSON."""

from dataclasses import asdict

from rich.text import Text

from warpsmith.agent.bench import FAST_P, Report, Score, Standing, report_on
from warpsmith.storage.database import Database
from warpsmith.storage.exchange import Usage
from warpsmith.terminal.console import (
    Cell,
    counted,
    duration,
    out,
    print_json,
    print_table,
    printable,
    times,
)
from warpsmith.terminal.model import model_json, print_model
from warpsmith.terminal.results import run_json, spending, usage_json


def show_bench(database: Database, number: int, as_json: bool) -> None:
    report = report_on(database, number)
    if as_json:
        print_json(bench_json(report))
    else:
        print_bench(report)


def bench_json(report: Report) -> dict[str, object]:
    if report.bench.capture:
        return model_json(report.bench, report.bench.capture)
    scores = [_score_json(score) for score in report.scores]
    return {
        "bench": report.bench.id,
        "name": report.bench.folder,
        "valid": len(report.valid),
        "unfinished": _unfinished(report),
        **(scores[-1] if scores else dict.fromkeys(("share_correct", "fast_p", "geometric_mean"))),
        "rounds": [{"round": number, **score} for number, score in enumerate(scores)],
        **usage_json(_usage(report)),
        "device_seconds": _device_seconds(report),
        "refused": report.bench.refused,
        "runs": [
            run_json(each.run) | {"solved_in": each.solved_in, "own_share": each.own_share}
            for each in report.standings
        ],
    }


def print_bench(report: Report) -> None:
    bench = report.bench
    if bench.capture:
        return print_model(bench, bench.capture)
    title = f"Bench {bench.id}: {printable(bench.folder)} on {bench.runs[0].device.kind}"
    out.print(f"\n{title}\n", style="bold")
    figures = ["Replies", "Baseline", "Winner", "Speedup", "Own"]
    headings = ["Run", "Problem", "Status", "Correct", *figures]
    print_table(headings, map(_row, report.standings), ["Run", *figures])
    out.print()
    for run in bench.runs:
        if run.status in ("invalid", "failed"):
            out.print(printable(f"Run {run.id}, {run.status}: {run.reason}"))
    for name, reason in bench.refused.items():
        out.print(printable(f"{name} was left out. {reason}"))
    figures = ["Correct", *(f"fast_{p:g}" for p in FAST_P), "Geometric mean"]
    rows = [
        [
            f"round {number}" if number else "the library",
            *(f"{share:.0%}" for share in (score.share_correct, *score.fast_p.values())),
            times(score.geometric_mean),
        ]
        for number, score in enumerate(report.scores)
    ]
    print_table(["After", *figures], rows, figures)
    left = f", {_unfinished(report)} of them unfinished" if _unfinished(report) else ""
    device = "GPU" if bench.runs[0].device.type == "cuda" else "CPU"
    out.print(f"\n{counted(len(report.valid), 'valid problem')}{left}.")
    out.print(f"{spending(_usage(report))}, and {_device_seconds(report):,.0f} {device} seconds.")


def _row(standing: Standing) -> list[Cell]:
    run = standing.run
    winners = [run.winners.get(position) for position in range(len(run.baselines))]
    pairs = list(zip(winners, run.baselines, strict=True))
    return [
        str(run.id),
        run.task.context.name[:48],
        run.status,
        "no" if standing.solved_in is None else "yes",
        str(run.usage.replies),
        "\n".join(duration((won.lead.baseline if won else each).best) for won, each in pairs),
        "\n".join(duration(won.lead.time if won else None) for won in winners),
        Text(times(run.speedup), "bold green" if run.speedup else ""),
        "-" if standing.own_share is None else f"{standing.own_share:.0%}",
    ]


def _score_json(score: Score) -> dict[str, object]:
    return asdict(score) | {"fast_p": {f"{p:g}": share for p, share in score.fast_p.items()}}


def _unfinished(report: Report) -> int:
    return sum(each.run.status != "finished" for each in report.valid)


def _usage(report: Report) -> Usage:
    return Usage.total([run.usage for run in report.bench.runs])


def _device_seconds(report: Report) -> float:
    return sum(run.device_seconds for run in report.bench.runs)
