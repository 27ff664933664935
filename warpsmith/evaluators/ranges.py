"""Finds the sizes around a workload that a winner may serve."""

import torch

from warpsmith.context.context import label
from warpsmith.context.tensor import Sizes
from warpsmith.evaluators.answer import Unusable
from warpsmith.evaluators.contender import Contender
from warpsmith.evaluators.exam import Exam
from warpsmith.evaluators.sizes import Ranges, checkpoints, ranges_around

CALLS = 5
# Differences below these are noise in five calls.
TIE_SHARE, TIE_MICROSECONDS = 0.03, 0.3


def only(sizes: Sizes) -> Ranges:
    return {axis: (size, size) for axis, size in sizes.items()}


def widest_ranges(exam: Exam, sizes: Sizes, winner: Contender, fallback: Contender) -> Ranges:
    """Where the winner is right, and no slower than what would run without it."""
    holds = {label(sizes): True}

    def holds_at(point: Sizes) -> bool:
        if label(point) not in holds:
            holds[label(point)] = _is_no_slower(exam, point, winner, fallback)
        return holds[label(point)]

    varying = {a for w in exam.task.workloads for a, size in w.sizes.items() if size != sizes[a]}
    for ranges in ranges_around(exam.context, sizes, varying) if sizes else ():
        if all(map(holds_at, checkpoints(ranges))):
            return ranges
    return only(sizes)


def _is_no_slower(exam: Exam, sizes: Sizes, winner: Contender, fallback: Contender) -> bool:
    try:
        case = exam.draw(sizes)
        winner.verify([case])
        ours = exam.lookout.steady(lambda: winner.time(case, CALLS)).time
        with winner.session.frozen():
            theirs = exam.lookout.steady(lambda: fallback.time(case, CALLS)).time
    except (Unusable, torch.OutOfMemoryError):
        return False
    return ours <= theirs * (1 + TIE_SHARE) + TIE_MICROSECONDS
