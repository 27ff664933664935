"""Proposes the configurations that a candidate declares."""

from warpsmith.agent.history import History
from warpsmith.evaluators.evaluation import Entry, Evaluation, Verdict
from warpsmith.kernels.candidate import Candidate

MAX_TOO_LARGE = 4
MAX_NOT_INVARIANT = 16  # a kernel may list all of its faster, varying configurations first
_DOES_NOT_FIT = "out of resource"  # Triton's words for too much shared memory


def untried_configurations(history: History) -> list[Entry]:
    """Of the candidates that are correct and can be timed."""
    return [
        entry
        for candidate in history.candidates
        if history.examination(candidate).timings and not history.failure_of(candidate)
        for entry in _untried(history, candidate)
    ]


def second_chances(history: History) -> list[Entry]:
    """The next configuration of each candidate whose last one failed where another may not."""
    return [
        entry
        for candidate in history.candidates
        if len(history.of(candidate)) < _chances(history.examination(candidate))
        for entry in _untried(history, candidate)[:1]
    ]


def _chances(examination: Evaluation) -> int:
    if examination.verdict == Verdict.BUILD_ERROR and _DOES_NOT_FIT in examination.reason:
        return MAX_TOO_LARGE
    return MAX_NOT_INVARIANT if examination.varies_with_batch else 0


def _untried(history: History, candidate: Candidate) -> list[Entry]:
    tried, entries = [each.evaluation.config for each in history.of(candidate)], []
    for config in history.examination(candidate).configs:
        if config not in tried:
            tried.append(config)
            entries.append(Entry(candidate=candidate, config=config))
    return entries
