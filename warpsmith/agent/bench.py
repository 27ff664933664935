"""A folder of problems, and how a set of runs did on it."""

import os
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from warpsmith.agent.history import History
from warpsmith.context.flashinfer.json_file import MAX_BYTES
from warpsmith.context.source import ContextSource
from warpsmith.context.variant import Variant
from warpsmith.errors import BadInput, UnreadableFile
from warpsmith.kernels.catalog import read_target
from warpsmith.storage.database import Database
from warpsmith.storage.queries import find_bench
from warpsmith.storage.records import Bench, Run

FAST_P = (1.0, 1.2, 1.5, 2.0)


def read_folder(
    folder: Path, pattern: str, variant: Variant
) -> tuple[list[ContextSource], dict[str, str]]:
    """The targets in it and in its subfolders, and why each other file is none."""
    if not folder.is_dir():
        raise UnreadableFile(f"{folder} is no folder. For one target, use `warpsmith optimize`.")
    paths = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if _may_be_target(path))
    found: dict[str, ContextSource] = {}
    refused = {}
    for path in paths:
        if not any(part.startswith((".", "__")) for part in path.parts) and _fits(path, pattern):
            try:
                context = read_target(folder / path, variant)
                if (first := found.setdefault(context.name, context)) is not context:
                    raise BadInput(f"{first.filename} is named {first.name} too. Rename one.")
            except BadInput as error:
                refused[str(path)] = str(error)
    if not found:
        cause = next(iter(refused.values()), f"No file there matches {pattern!r}.")
        raise BadInput(
            f"{folder} holds no context file, KernelBench problem or definition. {cause}"
        )
    return list(found.values()), refused


def _may_be_target(path: Path) -> bool:
    """Definitions lie among solutions, settings and the sources of kernels."""
    if (own := path.with_name("definition.json")).exists():
        return path == own
    if path.suffix == ".json" and os.access(path, os.R_OK) and path.is_file():
        with path.open("rb") as file:
            return b'"axes"' in file.read(MAX_BYTES)
    return path.suffix == ".py"


def _fits(path: Path, pattern: str) -> bool:
    """A definition also fits as if it were a Python file, named after its folder if need be."""
    named = path.parent if path.name == "definition.json" else path.with_suffix("")
    return path.match(pattern) or Path(f"{named}.py").match(pattern)


@dataclass(frozen=True)
class Standing:
    run: Run
    rounds: int
    solved_in: int | None
    """The first round that gave a correct candidate with a kernel of its own."""
    own_share: float | None
    """Of the winner's time on its heaviest workload."""


@dataclass(frozen=True)
class Score:
    """Over the valid problems. One without a winner counts as 1."""

    share_correct: float
    fast_p: dict[float, float]
    geometric_mean: float


@dataclass(frozen=True)
class Report:
    bench: Bench
    standings: list[Standing]

    @property
    def valid(self) -> list[Standing]:
        return [each for each in self.standings if each.run.status != "invalid"]

    @property
    def scores(self) -> list[Score]:
        """After each round. The first is the library's, before any reply."""
        rounds = max((each.rounds for each in self.valid), default=-1)
        return [self._score(number) for number in range(rounds + 1)]

    def _score(self, round: int) -> Score:
        speedups = [each.run.speedup_after(round) for each in self.valid]
        solved = [each.solved_in is not None and each.solved_in <= round for each in self.valid]
        return Score(
            share_correct=sum(solved) / len(solved),
            fast_p={p: sum(each > p for each in speedups) / len(speedups) for p in FAST_P},
            geometric_mean=geometric_mean(speedups),
        )


def report_on(database: Database, number: int) -> Report:
    bench = find_bench(database, number)
    return Report(bench, [_standing(run, History.load(database, run.id)) for run in bench.runs])


def _standing(run: Run, history: History) -> Standing:
    solutions = filter(history.has_kernel, history.candidates)
    shares = (
        profile.own_share
        for workload in history.by_weight
        if (winner := run.winners.get(workload))
        for attempt in history.ranking(workload, winner.entry.candidate)
        if attempt.entry == winner.entry
        for profile in attempt.evaluation.profiles[workload : workload + 1]
    )
    return Standing(
        run=run,
        rounds=max((candidate.round for candidate in history.candidates), default=0),
        solved_in=min((candidate.round for candidate in solutions), default=None),
        own_share=next(shares, None),
    )
