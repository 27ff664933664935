"""Live progress on standard error: a line for each evaluation, under a spinner."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from warpsmith.evaluators.evaluation import Verdict
from warpsmith.storage.records import Attempt
from warpsmith.terminal.console import duration, err, printable, settings, times

REFRESHES_PER_SECOND = 2  # drawing takes time from a CPU that is being timed


class LiveProgress:
    def __init__(self, spinner: Progress) -> None:
        self._spinner = spinner
        self._line = spinner.add_task("")
        self._activity = ""

    def doing(self, activity: str) -> None:
        self._spinner.update(self._line, description=activity)
        if not err.is_terminal and activity != self._activity:
            err.print(f"{activity}...")
        self._activity = activity

    def note(self, text: str) -> None:
        err.print(printable(text), style="yellow")

    def judged(self, attempt: Attempt) -> None:
        err.print(describe(attempt, whole_reason=False))


@contextmanager
def live_progress() -> Iterator[LiveProgress]:
    with Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        TimeElapsedColumn(),
        console=err,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=REFRESHES_PER_SECOND,
        disable=not err.is_terminal,
    ) as spinner:
        yield LiveProgress(spinner)


def describe(attempt: Attempt, whole_reason: bool) -> Text:
    evaluation = attempt.evaluation
    correct = evaluation.verdict == Verdict.CORRECT
    detail = evaluation.reason if whole_reason else evaluation.reason.partition("\n")[0]
    if evaluation.leads:
        detail = "measured again: " + ", ".join(
            f"{duration(lead.time)} ({times(lead.speedup)}{'' if lead.wins else ', no sure lead'})"
            for lead in evaluation.leads
        )
    elif evaluation.timings:
        detail = ", ".join(duration(timing.time) for timing in evaluation.timings)
    name = f"{attempt.candidate.name} {settings(evaluation.config)}".strip()
    verdict = (evaluation.verdict.value, "green" if correct else "red")
    return Text.assemble("  ", verdict, f"  {name}: {detail}")
