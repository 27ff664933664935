"""Judges many entries, while builders compile the ones that are still to come."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, as_completed
from functools import partial
from itertools import groupby
from typing import Literal

from warpsmith.context.tensor import dtype_name
from warpsmith.evaluators.binding import Form
from warpsmith.evaluators.evaluation import Entry, Evaluation, Task, Verdict
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.evaluators.order import Order
from warpsmith.evaluators.probes import plan_probes
from warpsmith.workers.workers import Request, Workers

CONFIGS_PER_ORDER = 8  # few enough that the GPU starts on them soon

Stage = Literal["examine", "tune"]


def judge_all(
    workers: Workers, stage: Stage, task: Task, entries: Sequence[Entry], build_ahead: bool = True
) -> Iterator[tuple[Entry, Evaluation]]:
    """In the order in which they are done."""
    method = Evaluator.examine if stage == "examine" else Evaluator.tune
    ready: Iterator[tuple[Entry, str]] = ((entry, "") for entry in entries)
    # On a CPU a build would disturb the timing, and a single entry has nothing to overlap with.
    if build_ahead and workers.device.type == "cuda" and len(entries) > 1:
        ready = built(workers, stage, task, entries)
    sent: list[Entry] = []

    def requests() -> Iterator[Request[Evaluation]]:
        for entry, builds in ready:
            sent.append(entry)
            yield partial(retried, partial(method, task=task, entry=entry, builds=builds))

    for position, evaluation in workers.map(requests()):
        yield sent[position], evaluation


def retried(request: Callable[[Evaluator], Evaluation], evaluator: Evaluator) -> Evaluation:
    """The machine's failure is not the candidate's, so that gets a second chance."""
    evaluation = request(evaluator)
    return request(evaluator) if evaluation.verdict == Verdict.INFRA_ERROR else evaluation


def built(
    workers: Workers, stage: Stage, task: Task, entries: Sequence[Entry]
) -> Iterator[tuple[Entry, str]]:
    calls = planned_calls(task, with_probes=stage == "examine")
    batches: dict[Future[str], list[Entry]] = {}
    for candidate, group in groupby(entries, lambda entry: entry.candidate):
        same = list(group)
        for start in range(0, len(same), CONFIGS_PER_ORDER):
            batch = same[start : start + CONFIGS_PER_ORDER]
            order = Order(
                source=candidate.source,
                problem=task.problem_for(candidate),
                configs=tuple(entry.config for entry in batch),
                calls=calls,
                device=workers.device,
                timeout=task.timeout,
            )
            batches[workers.build(order)] = batch
    for done in as_completed(batches):
        builds = "" if done.exception() else done.result()
        yield from ((entry, builds) for entry in batches.pop(done))


def planned_calls(task: Task, with_probes: bool) -> tuple[tuple[Form, ...], ...]:
    context = task.context.load()
    plans = [(workload.sizes, context.timed_layouts, False) for workload in task.workloads]
    if with_probes:
        plans += [(p.sizes, p.layouts, True) for p in plan_probes(context, task.workloads)]
    calls = (
        tuple(
            Form(
                shape=tensor.shape(sizes),
                dtype=dtype_name(tensor.dtype),
                layout=layouts[name],
                ragged=ragged and layouts[name] == "sliced",
            )
            for name, tensor in context.inputs.items()
        )
        for sizes, layouts, ragged in plans
    )
    return tuple(dict.fromkeys(calls))
