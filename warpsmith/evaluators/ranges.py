"""Finds the sizes around a workload that a winner may serve."""

from contextlib import suppress

import torch

from warpsmith.context.axes import Sizes
from warpsmith.context.context import label
from warpsmith.evaluators.answer import Unusable
from warpsmith.evaluators.case import Case
from warpsmith.evaluators.constraints import check_invariance
from warpsmith.evaluators.contender import Contender
from warpsmith.evaluators.exam import Exam
from warpsmith.evaluators.sizes import Ranges, checkpoints, ranges_around

CALLS = 5
LEAST_BATCH = 64  # a workload of one row says nothing about invariance, and would serve no batch
# Differences below these are noise in five calls.
TIE_SHARE, TIE_MICROSECONDS = 0.03, 0.3


def only(sizes: Sizes) -> Ranges:
    return {axis: (size, size) for axis, size in sizes.items()}


def widest_ranges(exam: Exam, sizes: Sizes, winner: Contender, fallback: Contender) -> Ranges:
    """Where the winner is right, and no slower than what would run without it.

    Under batch invariance nothing else may run, so there it has to be invariant instead.
    """
    holds, batch = {label(sizes): True}, exam.context.constraints.batch_invariant

    def holds_at(point: Sizes) -> bool:
        if label(point) not in holds:
            holds[label(point)] = False
            with suppress(Unusable, torch.OutOfMemoryError):
                winner.verify([case := exam.draw(point)])
                if batch:
                    check_invariance(exam, case, winner, batch)
                holds[label(point)] = bool(batch) or _is_no_slower(exam, case, winner, fallback)
        return holds[label(point)]

    varying = {a for w in exam.task.workloads for a, size in w.sizes.items() if size != sizes[a]}
    choices = list(ranges_around(exam.context, sizes, varying)) if sizes else []
    if batch:
        tops = (max(LEAST_BATCH, choices[0][batch][1]), sizes[batch])
        choices = [{**each, batch: (1, top)} for top in tops for each in choices]
    for ranges in choices:
        if all(map(holds_at, checkpoints(ranges))):
            return ranges
    return only(sizes)


def _is_no_slower(exam: Exam, case: Case, winner: Contender, fallback: Contender) -> bool:
    ours = exam.lookout.steady(lambda: winner.time(case, CALLS)).time
    with winner.session.frozen():
        theirs = exam.lookout.steady(lambda: fallback.time(case, CALLS)).time
    return ours <= theirs * (1 + TIE_SHARE) + TIE_MICROSECONDS
