"""The table and the plot of the built-in ops, from the last `optimize` of each. It needs no GPU.

pip install matplotlib
python benchmarks/ops.py PLOT.svg [OP ...]
"""

import sys
from dataclasses import dataclass
from statistics import geometric_mean

from matplotlib import rc_context
from matplotlib.figure import Figure

from warpsmith.evaluators.evaluation import Baseline
from warpsmith.evaluators.survey import Survey
from warpsmith.kernels.catalog import op_names
from warpsmith.storage.database import Database
from warpsmith.storage.queries import find_run, survey_of
from warpsmith.storage.records import Run, Winner
from warpsmith.terminal.console import duration, times

LEAST_FLOOR = 10  # microseconds; under it, the latency of a launch hides the floor


@dataclass(frozen=True)
class Row:
    op: str
    sizes: str
    baseline: Baseline
    floor: float
    """Without the launch."""
    winner: Winner | None

    @property
    def time(self) -> float:
        return self.winner.lead.time if self.winner else self.baseline.best

    @property
    def speedup(self) -> float:
        return self.baseline.best / self.time

    def cells(self) -> list[str]:
        ours = ["none", "", ""]
        if self.winner:
            mark = "*" if self.winner.lead.evidence == "profiler" else ""
            language = self.winner.entry.candidate.name.rpartition("_")[2]
            ours = [duration(self.time), language, times(self.speedup) + mark]
        theirs = map(duration, (self.baseline.eager, self.baseline.compiled))
        return [
            f"`{self.op}`",
            self.sizes,
            *theirs,
            *ours,
            f"{self.floor / self.time:.0%}",
        ]


def rows_of(run: Run, survey: Survey) -> list[Row]:
    """A workload is named by the sizes in which it differs from the others."""
    every = [workload.sizes for workload in run.task.workloads]
    axes = [axis for axis in every[0] if len({sizes[axis] for sizes in every}) > 1]
    rows = []
    for position, sizes in enumerate(every):
        winner = run.winners.get(position)
        baseline = winner.lead.baseline if winner else run.baselines[position]
        name = " ".join(f"{axis}={sizes[axis]}" for axis in axes)
        floor = survey.studies[position].demand.work
        rows.append(Row(run.task.context.name, name, baseline, floor, winner))
    return rows


def plot(rows: list[Row], title: str, path: str) -> None:
    figure = Figure(figsize=(9, 1 + len(rows) / 4), layout="constrained")
    axes, names = figure.subplots(), [f"{row.op}  {row.sizes}" for row in rows]
    before = [100 * row.floor / row.baseline.best for row in rows]
    after = [100 * row.floor / row.time for row in rows]
    bars = axes.barh(names, after, color="#d9731a", label="With the winner")
    axes.barh(names, before, color="#8a94a0", label="PyTorch's best")
    axes.bar_label(bars, [times(row.speedup) if row.winner else "" for row in rows], padding=3)
    axes.set(title=title, xlabel="Share of the floor, in %", ylim=(len(rows) - 0.4, -0.6))
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower right", ncols=2, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": title}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def main(path: str, ops: list[str]) -> None:
    database = Database()
    runs = [find_run(database, op) for op in ops or op_names()]
    if unfinished := [str(run.id) for run in runs if run.status != "finished"]:
        sys.exit(f"Some runs are unfinished. First run `warpsmith resume {' '.join(unfinished)}`.")
    kinds = {run.device.kind for run in runs}
    if len(kinds) > 1:
        sys.exit(f"The runs are from {' and '.join(sorted(kinds))}. Repeat them on one of those.")
    rows = [row for run in runs for row in rows_of(run, survey_of(database, run.id))]
    print("| Op | Workload | Eager | Compiled | Winner | In | Speedup | Of floor |")
    print("| --- " * 8 + "|")
    for row in rows:
        print(f"| {' | '.join(row.cells())} |")
    print(f"\nGeometric mean: {times(geometric_mean(row.speedup for row in rows))}")
    if shares := [r.floor / r.time for r in rows if r.floor >= LEAST_FLOOR]:
        print(f"Of the floor, where that is {LEAST_FLOOR} µs or more: {geometric_mean(shares):.0%}")
    plot(rows, kinds.pop(), path)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
