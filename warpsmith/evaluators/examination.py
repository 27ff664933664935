"""Takes one candidate through an exam's cases, the cheapest first."""

from dataclasses import dataclass
from itertools import islice

from warpsmith.context.constraints import Language
from warpsmith.evaluators.case import Case
from warpsmith.evaluators.constraints import enforce
from warpsmith.evaluators.contender import Contender
from warpsmith.evaluators.evaluation import Lead, Timing
from warpsmith.evaluators.exam import Exam
from warpsmith.evaluators.inputs import TYPICAL
from warpsmith.evaluators.profile import Profile

RIGHT = "It is right on all {} cases"
INTERPRETED_ELEMENTS = 1 << 20
INTERPRETED_ROWS = 128  # the interpreter takes some 10 ms for each program of a launch


@dataclass(frozen=True)
class Passed:
    """What a stage found out about a correct candidate."""

    reason: str
    error: float
    languages: tuple[Language, ...] = ()
    timings: tuple[Timing, ...] = ()
    profiles: tuple[Profile, ...] = ()
    leads: tuple[Lead, ...] = ()


def examine(exam: Exam, contender: Contender) -> Passed:
    probes = exam.probes()
    error = contender.verify(list(islice(probes, 1)) or exam.workloads[:1])
    if not contender.session.interpreted:
        error = max(error, contender.verify(probes), contender.verify(exam.workloads))
        scrutinize(exam, contender)
        return Passed(RIGHT.format(exam.case_count), error)
    small = [case for case in probes if _is_quick_to_interpret(case)]
    error = max(error, contender.verify(small))
    for case in small:
        if case.family == TYPICAL:
            contender.session.verify_guarded(case, contender.config)
    return Passed(
        f"It compiles for a GPU, and Triton's interpreter gets {len(small) + 1} small cases "
        "right. Timing it needs --device cuda",
        error,
    )


def scrutinize(exam: Exam, contender: Contender) -> None:
    """Looks for what right results can hide: stray accesses, races, and broken constraints."""
    for case in exam.typical_cases():
        contender.session.verify_guarded(case, contender.config)
    for case in exam.workloads:
        contender.session.verify_joined(case, contender.config)
    enforce(exam, contender)


def _is_quick_to_interpret(case: Case) -> bool:
    return all(
        x.numel() <= INTERPRETED_ELEMENTS and x.shape[:-1].numel() <= INTERPRETED_ROWS
        for x in case.inputs
    )
