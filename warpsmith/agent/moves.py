"""Chooses what to ask for next, so that the requests in flight go different ways."""

from collections import Counter
from collections.abc import Iterator

from warpsmith.agent.budget import is_at_floor, is_bound_by_arithmetic
from warpsmith.agent.history import History
from warpsmith.agent.reply import holds_code
from warpsmith.agent.techniques import ALGEBRA, strategies_for
from warpsmith.evaluators.evaluation import Verdict
from warpsmith.kernels.candidate import Candidate
from warpsmith.storage.exchange import Move

MAX_IMPROVEMENTS = 2  # of one leader; after two that did not pass it, a third is unlikely to
MAX_REPAIRS = 2  # in a row
MAX_RUNNERS_UP = 2
WITHIN_REACH = 1.5  # a runner-up that is further behind seldom catches up
_MOST_PROMISING_FIRST = (
    Verdict.INCORRECT,
    Verdict.REJECTED,
    Verdict.BUILD_ERROR,
    Verdict.CRASHED,
    Verdict.OUT_OF_MEMORY,
    Verdict.TIMEOUT,
)


def next_move(history: History) -> Move:
    tries = Counter(exchange.request.move.parent for exchange in history.asked)
    busy = {exchange.request.move.parent for exchange in history.pending}
    uses = Counter(exchange.request.move.strategy for exchange in history.asked)
    if is_at_floor(history) and is_bound_by_arithmetic(history) and not uses[ALGEBRA]:
        return Move(kind="explore", strategy=ALGEBRA)
    for leader in leaders(history):
        if leader.digest not in busy and tries[leader.digest] < MAX_IMPROVEMENTS:
            return Move(kind="improve", parent=leader.digest)
    # Once something works, a new idea is worth more than a second repair.
    is_repairing = any(exchange.request.move.kind == "repair" for exchange in history.pending)
    for failure in _promising_failures(history):
        if not tries[failure.digest] and not (is_repairing and _is_ahead(history)):
            return Move(kind="repair", parent=failure.digest)
    for runner_up in _runners_up(history):
        if not tries[runner_up.digest]:
            return Move(kind="improve", parent=runner_up.digest)
    return Move(kind="explore", strategy=min(strategies_for(history), key=uses.__getitem__))


def leaders(history: History) -> list[Candidate]:
    """The fastest on each workload, the heaviest workload's first."""
    firsts = (attempt for n in history.by_weight for attempt in history.ranking(n)[:1])
    return list(dict.fromkeys(attempt.candidate for attempt in firsts))


def _is_ahead(history: History) -> bool:
    return any((history.speedup(each) or 0) > 1 for each in leaders(history))


def _runners_up(history: History) -> list[Candidate]:
    """The best of each family that no leader belongs to."""
    speedups = {c: speedup for c in history.candidates if (speedup := history.speedup(c))}
    families = {_founder(history, leader) for leader in leaders(history)}
    found = []
    for candidate in sorted(speedups, key=lambda each: -speedups[each]):
        founder = _founder(history, candidate)
        if founder not in families and speedups[candidate] * WITHIN_REACH >= max(speedups.values()):
            families.add(founder)
            found.append(candidate)
    return found[:MAX_RUNNERS_UP]


def _promising_failures(history: History) -> list[Candidate]:
    promise = {}
    for candidate in history.candidates:
        failure = history.failure_of(candidate)
        if failure and holds_code(failure) and failure.verdict in _MOST_PROMISING_FIRST:
            earlier = [history.failure_of(each) for each in _ancestors(history, candidate)]
            is_stuck = len(earlier) >= MAX_REPAIRS and all(earlier[:MAX_REPAIRS])
            if candidate.origin in ("model", "user") and not is_stuck:
                promise[candidate] = (
                    -candidate.round,
                    _MOST_PROMISING_FIRST.index(failure.verdict),
                )
    return sorted(promise, key=promise.__getitem__)


def _ancestors(history: History, candidate: Candidate) -> Iterator[Candidate]:
    while parent := history.candidate(candidate.parent):
        yield (candidate := parent)


def _founder(history: History, candidate: Candidate) -> Candidate:
    return [candidate, *_ancestors(history, candidate)][-1]
