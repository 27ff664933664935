"""Holds a correct candidate to the constraints that no single result shows."""

import torch

from warpsmith.evaluators.answer import Unusable
from warpsmith.evaluators.case import Case
from warpsmith.evaluators.contender import Contender
from warpsmith.evaluators.evaluation import Failure, NotInvariant, Verdict
from warpsmith.evaluators.exam import Exam, batch_dimension
from warpsmith.evaluators.memory import same_bits

REPEATS = 5
SMALL_BATCHES = (1, 2, 7, 33)


def enforce(exam: Exam, contender: Contender) -> None:
    constraints = exam.context.constraints
    for case in exam.workloads:
        if constraints.deterministic:
            _deterministic(case, contender)
        if constraints.batch_invariant:
            check_invariance(exam, case, contender, constraints.batch_invariant)
        if constraints.cuda_graph and case.inputs[0].is_cuda:
            contender.session.verify_graph(case, exam.unlike(case), contender.config)
        watched = (constraints.peak_memory, constraints.languages, constraints.own_share or None)
        if any(each is not None for each in watched):
            _conduct(exam, case, contender)


def _broken(case: Case, reason: str) -> Failure:
    return Failure(Verdict.REJECTED, reason).during(case.occasion)


def _outputs(case: Case, contender: Contender) -> list[torch.Tensor]:
    with contender.session.holding(case):
        contender.verify([case])
        return contender.session.last_outputs()


def _deterministic(case: Case, contender: Contender) -> None:
    first = _outputs(case, contender)
    for _ in range(REPEATS):
        if not all(map(same_bits, first, _outputs(case, contender))):
            raise _broken(case, "two calls gave different bits, and it must be deterministic")


def check_invariance(exam: Exam, case: Case, contender: Contender, axis: str) -> None:
    whole, size = _outputs(case, contender), case.sizes[axis]
    for count in sorted({n for n in (*SMALL_BATCHES, size // 2, size - 1) if 0 < n < size}):
        start = size - count  # the last rows, so that each also moves to another place
        inputs = [
            x.narrow(tensor.axes.index(axis), start, count).clone(
                memory_format=torch.contiguous_format
            )
            if axis in tensor.axes
            else x
            for x, tensor in zip(case.inputs, exam.context.inputs.values(), strict=True)
        ]
        try:
            part = exam.solve({**case.sizes, axis: count}, inputs, case.seed)
        except Unusable:
            continue
        for all_rows, rows in zip(whole, _outputs(part, contender), strict=True):
            along = batch_dimension(all_rows.shape, rows.shape, size, count)
            if along is not None and not same_bits(all_rows.narrow(along, start, count), rows):
                found = f"the same rows gave other bits at {axis}={count}"
                reason = f"{found}, and it must be batch invariant"
                raise NotInvariant(Verdict.REJECTED, reason).during(case.occasion)


def _conduct(exam: Exam, case: Case, contender: Contender) -> None:
    constraints = exam.context.constraints
    conduct = contender.session.observe(case, contender.config)
    if constraints.languages is not None and (
        barred := set(conduct.languages) - set(constraints.languages)
    ):
        allowed = ", ".join(constraints.languages) or "PyTorch"
        raise _broken(case, f"it uses {min(barred)}, and may use only {allowed}")
    returned = case.expected[: len(case.expected) - len(case.mutated)]
    extra = conduct.peak_bytes - sum(each.shape.numel() * each.dtype.itemsize for each in returned)
    if constraints.peak_memory is not None and extra > constraints.peak_memory:
        raise _broken(
            case,
            f"it takes {extra:,} bytes besides its outputs, "
            f"and may take {constraints.peak_memory:,}",
        )
    if conduct.own_share is None:
        if constraints.own_share:
            raise Failure(Verdict.INFRA_ERROR, "the profiler's trace cannot be read")
    elif conduct.own_share < constraints.own_share:
        raise _broken(
            case,
            f"{conduct.own_share:.0%} of its time is in its own kernels, "
            f"and {constraints.own_share:.0%} must be",
        )
