"""What the judge is asked, and what it answers. All times are in microseconds."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from warpsmith.context.constraints import Language
from warpsmith.context.context import Workload
from warpsmith.context.source import ContextSource, Problem
from warpsmith.evaluators.profile import Profile
from warpsmith.kernels.candidate import Candidate, Config
from warpsmith.value import Value

# A lead under 1% is within what two processes that run the same code differ by.
WINNING_MARGIN = 1.01


class Verdict(StrEnum):
    CORRECT = "correct"
    INCORRECT = "incorrect"
    REJECTED = "rejected"
    BUILD_ERROR = "build_error"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    INVALID_TASK = "invalid_task"
    INFRA_ERROR = "infra_error"

    @property
    def blames_the_candidate(self) -> bool:
        return self not in (Verdict.CORRECT, Verdict.INFRA_ERROR, Verdict.INVALID_TASK)


class Failure(Exception):
    """Ends an evaluation with a verdict other than `correct`."""

    def __init__(self, verdict: Verdict, reason: str) -> None:
        super().__init__(reason)
        self.verdict = verdict
        self.reason = reason

    def during(self, occasion: str) -> "Failure":
        return type(self)(self.verdict, f"{occasion}: {self.reason}")


class NotInvariant(Failure):
    """A row's bits depend on its batch."""


@contextmanager
def during(occasion: str) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        raise failure.during(occasion) from None


class Task(Value, frozen=True):
    """What stays the same through one run."""

    context: ContextSource
    workloads: tuple[Workload, ...]
    timeout: float

    @classmethod
    def of(cls, context: ContextSource, device_type: str, timeout: float) -> "Task":
        workloads = context.load().workloads_on(device_type)
        return cls(context=context, workloads=workloads, timeout=timeout)

    def problem_for(self, candidate: Candidate) -> Problem | None:
        """Without the text there is no ModelNew, which could win but could not be exported."""
        problem = self.context.problem
        if problem and candidate.origin != "user":
            return problem.model_copy(update={"text": ""})
        return problem


class Entry(Value, frozen=True):
    """A candidate in one configuration. Without one, it runs in the first that it declares."""

    candidate: Candidate
    config: Config | None = None


Microseconds = Annotated[float, Field(gt=0, lt=1e12, strict=True)]


class Timing(Value, frozen=True):
    """Several calls with cold caches."""

    time: Microseconds
    """The median that counts: `device`, or `wall` if that is the context's objective."""
    mean: Microseconds
    """Of the same calls."""
    device: Microseconds
    """From the start of a call's first kernel to the end of its last."""
    wall: Microseconds
    """What a caller who waits for the result sees, with Python's share."""


class Baseline(Value, frozen=True):
    """The times to beat on one workload."""

    floor: float
    eager: float
    compiled: float | None
    own: float | None = None
    """The user's own kernel, if it was given and is correct."""
    note: str = ""

    @property
    def best(self) -> float:
        return min(time for time in (self.eager, self.compiled, self.own) if time is not None)


class Lead(Value, frozen=True):
    """A candidate against the baseline on one workload, both measured again in turns."""

    workload: int
    baseline: Baseline
    time: float
    lower_bound: float
    """The speedup is at least this, with 99% confidence."""
    evidence: Literal["clock", "profiler"]
    """Whether the judge's own clock saw the lead, or only the timer in the sandbox."""
    wall: float
    baseline_wall: float
    contiguous: tuple[bool, ...] = ()
    """The outputs that were made contiguous within the timed calls."""
    ranges: dict[str, tuple[int, int]] = {}
    """For each axis, the sizes between which it was right and no slower than the fallback."""

    @property
    def speedup(self) -> float:
        return self.baseline.best / self.time

    @property
    def wins(self) -> bool:
        return self.lower_bound > WINNING_MARGIN


Stage = Literal["examine", "tune", "confirm", "profile"]


class Evaluation(Value, frozen=True):
    stage: Stage
    verdict: Verdict
    reason: str
    config: Config = {}
    configs: tuple[Config, ...] = ()
    """All that the candidate declares."""
    languages: tuple[Language, ...] = ()
    """What it was seen to compile, if it passed an examination."""
    is_exportable: bool = True
    """A ModelNew holds weights of its own, so it cannot stand behind an exported run()."""
    varies_with_batch: bool = False
    """Whether that is why it was rejected, which says nothing of its other configurations."""
    error: float | None = None
    """The largest error seen, as a share of the tolerance."""
    timings: tuple[Timing, ...] = ()
    """One for each workload, as the sandbox claims them. They only rank candidates."""
    profiles: tuple[Profile, ...] = ()
    """One for each workload."""
    leads: tuple[Lead, ...] = ()
    seconds: float = 0.0

    def after(self, first_try: "Evaluation") -> "Evaluation":
        return self.model_copy(update={"seconds": first_try.seconds + self.seconds})


def overall_speedup(speedups: Sequence[float], workloads: Sequence[Workload]) -> float:
    """The weighted geometric mean."""
    logs = [w.weight * math.log(speedup) for speedup, w in zip(speedups, workloads, strict=True)]
    return math.exp(sum(logs) / sum(workload.weight for workload in workloads))
