"""The three charts: the roofline, an op's releases, and a run's progress."""

from collections.abc import Sequence
from functools import partial

from warpsmith.context.context import label
from warpsmith.service.dashboard.formats import NONE, duration, in_units, in_zone, times
from warpsmith.service.dashboard.plot import Axis, Plot
from warpsmith.service.dashboard.tree import Node, comparisons, mean_over
from warpsmith.service.dashboard.workloads import Comparison
from warpsmith.storage.overview import ReleaseSummary
from warpsmith.storage.records import Run
from warpsmith.storage.run_parts import Limits

_SERIES = {"eager": "Eager", "compiled": "Compiled", "own": "Your kernel", "winner": "Winner"}
_BYTES = ("B", "kB", "MB", "GB", "TB")
# Both start from the unit that is one for each microsecond.
_BANDWIDTH = ("MB/s", "GB/s", "TB/s")
_ARITHMETIC: tuple[str, ...] = ("MFLOP/s", "GFLOP/s", "TFLOP/s", "PFLOP/s")


def roofline(measured: Sequence[tuple[Comparison, Limits]]) -> Plot | None:
    """Only products count as operations. Without any, the roof is that of launch and memory."""
    if not (measured := [(c, limits) for c, limits in measured if c.times and limits.demand.bytes]):
        return None
    demands, rates = [limits.demand for _, limits in measured], measured[0][1].rates
    if all(demand.arithmetic for demand in demands):
        work = [float(sum(demand.operations.values())) for demand in demands]
        places = [count / demand.bytes for count, demand in zip(work, demands, strict=True)]
        peak = max(count / demand.arithmetic for count, demand in zip(work, demands, strict=True))
        slope, units, write = rates.bytes_per_microsecond, _ARITHMETIC, "{:,.6g}".format
        x = Axis.log("Operations for each byte moved", [*places, peak / slope], write)
    else:
        work = places = [float(demand.bytes) for demand in demands]
        peak, slope, units = rates.bytes_per_microsecond, 1 / rates.launch, _BANDWIDTH
        in_bytes = partial(in_units, units=_BYTES, is_round=True)
        x = Axis.log("Bytes moved in a call", [*places, peak / slope / 2], in_bytes)
    reached = [
        {series: amount / time for series, time in comparison.times.items()}
        for amount, (comparison, _) in zip(work, measured, strict=True)
    ]
    heights = [peak, peak / 2, *(rate for each in reached for rate in each.values())]
    y = Axis.log("Rate reached", heights, partial(in_units, units=units, is_round=True))
    drawn = [series for series in _SERIES if any(series in each for each in reached)]
    summary = f"Each workload's rate under the device's roof of {in_units(peak, units)}."
    plot = Plot(summary, x, y, ["Workload", *(_SERIES[series] for series in drawn)])
    corners = (max(x.low, y.low / slope), peak / slope, x.high)
    plot.line("roof", "Roof", [(place, min(peak, slope * place)) for place in corners])
    for (comparison, _), place, found in zip(measured, places, reached, strict=True):
        sizes = label(comparison.workload.sizes)
        for series, rate in found.items():
            text = f"{_SERIES[series]} at {sizes}: {in_units(rate, units)}"
            plot.mark(series, _SERIES[series], place, rate, text)
        plot.rows.append(
            [sizes, *(in_units(found[s], units) if s in found else NONE for s in drawn)]
        )
    return plot


def release_trend(newest_first: Sequence[ReleaseSummary]) -> Plot:
    releases = newest_first[::-1]
    first, last = releases[0], releases[-1]
    x = Axis.counting("Release", first.number, last.number)
    y = Axis.log("Speedup", [1, *(each.speedup for each in releases)], "{:g}×".format)
    summary = (
        f"The speedup is {times(first.speedup)} in release {first.number}, "
        f"and {times(last.speedup)} in release {last.number}."
    )
    plot = Plot(summary, x, y, ["Release", "Speedup", "Made"])
    plot.level("baseline", "Baseline", 1)
    plot.line("winner", "Release", [(r.number, r.speedup) for r in releases if not r.withdrawn])
    for each in releases:
        series = ("failed", "Withdrawn") if each.withdrawn else ("winner", "Release")
        speedup = times(each.speedup) + ", withdrawn" * bool(each.withdrawn)
        plot.mark(*series, each.number, each.speedup, f"Release {each.number}: {speedup}")
        plot.rows.append([str(each.number), speedup, in_zone(each.created)])
    return plot


def progress(run: Run, nodes: Sequence[Node]) -> Plot | None:
    """The best so far takes the fastest candidate on each workload, so it may beat them all."""
    best: Sequence[float] = ()
    steps = []
    for position, node in enumerate(nodes, start=1):
        if taken := [each.time for each in node.measured]:
            best = list(map(min, best or taken, taken))
            steps.append((position, node, mean_over(run, taken), mean_over(run, best)))
    if not steps:
        return None
    baselines = [row.baseline for row in comparisons(run, nodes) if row.baseline]
    baseline = mean_over(run, [each.best for each in baselines])
    floors = [each.floor for each in baselines]
    floor = mean_over(run, floors) if all(floors) else None
    heights = [baseline, floor or baseline, *(time for step in steps for time in step[2:])]
    x = Axis.counting("Candidate", 1, len(nodes))
    y = Axis.log("Time", heights, partial(duration, is_round=True))
    summary = f"The best time is {duration(steps[-1][3])}, and the baseline's {duration(baseline)}."
    plot = Plot(summary, x, y, ["Candidate", "Time", "Best so far"])
    ends = [*(step[0] for step in steps[1:]), x.high]
    stairs = [(at, step[3]) for step, end in zip(steps, ends, strict=True) for at in (step[0], end)]
    plot.line("best", "Best so far", stairs)
    plot.level("baseline", "Baseline", baseline)
    if floor:
        plot.level("floor", "Floor", floor)
    for position, node, time, record in steps:
        series = ("winner", "Winner") if node.wins else ("claim", "Correct")
        plot.mark(*series, position, time, f"{node.candidate.name}: {duration(time)}")
        plot.rows.append([node.candidate.name, duration(time), duration(record)])
    for position, node in enumerate(nodes, start=1):
        if node.decisive and node.decisive.verdict.blames_the_candidate:
            text = f"{node.candidate.name}: {node.decisive.verdict}"
            plot.mark("failed", "Failed", position, y.high, text)
    return plot
