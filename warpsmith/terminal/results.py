"""What a run found on each workload, as a table or as JSON."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from rich.text import Text

from warpsmith.context.context import label
from warpsmith.evaluators.evaluation import Baseline, Verdict
from warpsmith.storage.exchange import Usage
from warpsmith.storage.records import Attempt, Checked, Run, Winner
from warpsmith.terminal.console import (
    Cell,
    counted,
    duration,
    out,
    print_json,
    print_table,
    settings,
    times,
)
from warpsmith.terminal.progress import describe

if TYPE_CHECKING:  # it loads torch, which the listings do not wait for
    from warpsmith.agent.check import Guard

NOTABLY_SLOWER = 1.1


def run_json(run: Run, measured: Mapping[int, Winner] | None = None) -> dict[str, object]:
    measured = run.winners if measured is None else measured
    workloads = []
    for position, workload in enumerate(run.task.workloads):
        baseline, winner = _baseline(run, measured, position), measured.get(position)
        workloads.append(
            {
                "sizes": dict(workload.sizes),
                "weight": workload.weight,
                **{
                    f"{name}_us": baseline and getattr(baseline, name)
                    for name in ("floor", "eager", "compiled", "own")
                },
                "kernel": winner and kernel_json(winner),
            }
        )
    return {
        "run": run.id,
        "name": run.task.context.name,
        "command": run.command,
        "status": run.status,
        "stopped_because": run.reason,
        "bench": run.bench,
        "started": run.started.isoformat(),
        "ended": run.ended and run.ended.isoformat(),
        "device": run.device.kind,
        "versions": run.device.versions,
        "model": run.plan.model,
        **usage_json(run.usage),
        "seconds": run.seconds,
        "device_seconds": run.device_seconds,
        "candidates": run.candidates,
        "speedup": run.speedup,
        "release": run.release,
        "rolled_back": run.is_rolled_back,
        "approval": run.approval,
        "workloads": workloads,
    }


def usage_json(usage: Usage) -> dict[str, object]:
    return {
        "replies": usage.replies,
        "tokens": usage.tokens,
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "tokens_are_estimated": usage.is_estimated,
        "cost": usage.cost,
    }


def kernel_json(winner: Winner) -> dict[str, object]:
    lead = winner.lead
    return {
        "candidate": winner.entry.candidate.name,
        "origin": winner.entry.candidate.origin,
        "round": winner.entry.candidate.round,
        "config": winner.entry.config,
        "time_us": lead.time,
        "wall_us": lead.wall,
        "baseline_wall_us": lead.baseline_wall,
        "speedup": lead.speedup,
        "speedup_at_least": lead.lower_bound,
        "wins": lead.wins,
        "share_of_floor": lead.baseline.floor / lead.time,
        "evidence": lead.evidence,
        "ranges": lead.ranges,
    }


def attempt_json(attempt: Attempt) -> dict[str, object]:
    evaluation = attempt.evaluation
    return {
        "candidate": attempt.candidate.name,
        "origin": attempt.candidate.origin,
        **evaluation.model_dump(mode="json", include={"stage", "verdict", "reason", "config"}),
        "times_us": [timing.time for timing in evaluation.timings],
        "profiles": [profile.model_dump(exclude_none=True) for profile in evaluation.profiles],
        "seconds": evaluation.seconds,
    }


def print_workloads(run: Run, measured: Mapping[int, Winner], heading: str) -> None:
    baselines = [_baseline(run, measured, i) for i in range(len(run.task.workloads))]
    has_own = any(baseline and baseline.own for baseline in baselines)
    rows = []
    for position, baseline in enumerate(baselines):
        if baseline is None:
            return
        row: list[Cell] = [label(run.task.workloads[position].sizes)]
        row += map(duration, [baseline.eager, baseline.compiled, *[baseline.own] * has_own])
        best = baseline.best
        if winner := measured.get(position):
            best = winner.lead.time
            mark = "*" if winner.lead.wins and winner.lead.evidence == "profiler" else ""
            style = "bold green" if winner.lead.wins else ""
            row += [duration(best), Text(times(winner.lead.speedup) + mark, style)]
        else:
            row += ["none", "-"]
        rows.append([*row, f"{baseline.floor / best:.0%}"])
    figures = ["Eager", "Compiled", *["Yours"] * has_own, heading, "Speedup", "Of floor"]
    print_table(["Workload", *figures], rows, figures)
    for note in {baseline.note for baseline in baselines if baseline and baseline.note}:
        out.print(note.partition("\n")[0])
    if any(winner.lead.wins and winner.lead.evidence == "profiler" for winner in measured.values()):
        out.print("* Seen by the profiler only: the judge's own clock could not resolve the lead.")
    for position, winner in sorted(measured.items()):
        lead = winner.lead
        if lead.wins and lead.wall > NOTABLY_SLOWER * lead.baseline_wall:
            out.print(
                f"At {label(run.task.workloads[position].sizes)}, a caller who waits sees "
                f"{duration(lead.wall)} with Python's share, and {duration(lead.baseline_wall)} "
                'from the baseline. If that is what counts, use Constraints(objective="wall").'
            )


def print_run(run: Run) -> None:
    out.print(f"\nRun {run.id}: {run.task.context.name} on {run.device.kind}\n", style="bold")
    print_workloads(run, run.winners, "Winner")
    out.print()
    for position, winner in sorted(run.winners.items()):
        kernel = f"{winner.entry.candidate.name} {settings(winner.entry.config)}".strip()
        out.print(f"{label(run.task.workloads[position].sizes)}: {kernel}")
    helper = "an outside agent" if run.command == "mcp" else run.plan.model
    proposers = f"the library and {helper}" if helper else "the library alone, with no model"
    ending = "" if run.status == "finished" else f" Status: {run.status}."
    out.print(f"Judged {counted(run.candidates, 'candidate')}, from {proposers}.{ending}")
    if run.plan.model and run.status == "finished":
        out.print(f"It stopped after {spending(run.usage)}. {run.reason}")
    if len(rounds := sorted({win.entry.candidate.round for win in run.wins} - {0})) > 1:
        figures = (f"{times(run.speedup_after(n))} after round {n}" for n in rounds)
        out.print(f"It stood at {', '.join(figures)}.")
    if run.task.context.batch_invariant:
        out.print("The baseline need not be batch invariant, so a speedup under 1 is that cost.")
    if run.is_rolled_back:
        out.print(f"Its release {run.release} was rolled back.")
    made = None if run.is_rolled_back else run.release
    if run.speedup is None and run.task.context.batch_invariant:
        out.print("No winner: no candidate was both correct and batch invariant.", style="bold")
    elif run.speedup is None:
        release = f" Release {made} holds the baseline." if made else ""
        out.print(f"No winner: nothing held a lead over the baseline.{release}", style="bold")
    elif run.approval:
        release = f" Release {made} holds what needs none." if made else ""
        out.print(
            f"{times(run.speedup)} the baseline overall, with new code that waits in "
            f"approval {run.approval}.{release}",
            style="bold",
        )
    else:
        release = f" This is release {made}." if made else " It made no new release."
        release *= not run.is_rolled_back
        out.print(f"{times(run.speedup)} the baseline overall.{release}", style="bold")


def spending(usage: Usage) -> str:
    replies = f"{usage.replies} {'reply' if usage.replies == 1 else 'replies'}"
    tokens = f"{'about ' if usage.is_estimated else ''}{usage.tokens:,} tokens"
    return ", ".join([replies, tokens, *([] if usage.cost is None else [f"${usage.cost:,.2f}"])])


def print_attempts(attempts: Sequence[Attempt]) -> None:
    for attempt in attempts:
        out.print(describe(attempt, whole_reason=True))


def print_checked(checked: Checked, as_json: bool, guard: "Guard | None" = None) -> None:
    verdict, reason = checked.evaluation.verdict, checked.evaluation.reason
    if as_json:
        summary = {"verdict": verdict.value, "reason": reason, "speedup": checked.speedup}
        print_json(
            run_json(checked.run, checked.measured)
            | summary
            | {"guard": guard and guard.model_dump()}
        )
        return
    style = "bold green" if verdict == Verdict.CORRECT else "bold red"
    out.print(Text.assemble("\n", (verdict.value, style), f": {reason.rstrip().rstrip('.')}."))
    if checked.measured:
        out.print()
        print_workloads(checked.run, checked.measured, "Candidate")
        out.print(f"\n{times(checked.speedup)} the baseline on {checked.run.device.kind}.")
    if guard:
        word, style = ("Passed", "bold green") if guard.passed else ("Failed", "bold red")
        out.print(Text.assemble((word, style), f": {guard.reason}"))


def _baseline(run: Run, measured: Mapping[int, Winner], position: int) -> Baseline | None:
    """The one that was timed in turns with the kernel, where there is one."""
    if position in measured:
        return measured[position].lead.baseline
    return run.baselines[position] if run.baselines else None
