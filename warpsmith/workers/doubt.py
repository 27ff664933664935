"""Which answers may be the machine's doing, and not the candidate's."""

from collections.abc import Callable
from typing import TypeVar

from warpsmith.errors import WarpsmithError
from warpsmith.evaluators.evaluation import Evaluation, Verdict
from warpsmith.evaluators.survey import Survey

Judge = TypeVar("Judge")


def retried(request: Callable[[Judge], Evaluation], evaluator: Judge) -> Evaluation:
    """The machine's failure is not the candidate's, so that gets a second chance."""
    first = request(evaluator)
    return request(evaluator).after(first) if first.verdict == Verdict.INFRA_ERROR else first


def may_be_garbled(answer: object) -> bool:
    """By a node that dies one process after another.

    Values that were compared are safe. But a killed compiler looks like a build error, and a
    baseline or a finalist goes on without a rival or a sanitizer that was killed.
    """
    if isinstance(answer, Evaluation):
        was_compared = answer.verdict in (Verdict.CORRECT, Verdict.INCORRECT)
        return not (was_compared and answer.stage in ("examine", "tune"))
    return isinstance(answer, Survey | WarpsmithError)


def needs_second_opinion(answer: object) -> bool:
    """A node may kill or stall a sandbox long before it dies itself."""
    return isinstance(answer, Evaluation) and answer.verdict in (Verdict.CRASHED, Verdict.TIMEOUT)
