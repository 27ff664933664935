"""Judges many entries, while builders compile the ones that are still to come."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, as_completed
from functools import cached_property, partial
from itertools import groupby
from typing import Literal

from warpsmith.context.layout import SLICES
from warpsmith.context.tensor import dtype_name
from warpsmith.evaluators.binding import Form
from warpsmith.evaluators.evaluation import Entry, Evaluation, Task
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.evaluators.order import Order
from warpsmith.evaluators.probes import plan_probes
from warpsmith.kernels.candidate import Candidate
from warpsmith.workers.doubt import retried as retried
from warpsmith.workers.workers import Request, Workers, ask

CONFIGS_PER_ORDER = 8  # few enough that the GPU starts on them soon

Stage = Literal["examine", "tune"]


class Orders:
    """The builds for one stage of one task. They may be placed long before they are needed."""

    def __init__(self, workers: Workers, stage: Stage, task: Task) -> None:
        self.whole: set[Candidate] = set()
        """Those whose other configurations are built with their first."""
        self._workers = workers
        self._stage = stage
        self._task = task
        self._placed: dict[str, Future[str]] = {}

    def place(self, entries: Sequence[Entry], whole: bool = False) -> None:
        if self._workers.device.type != "cuda":  # on a CPU, a build would disturb the timing
            return
        new = (entry for entry in entries if entry.model_dump_json() not in self._placed)
        for candidate, group in groupby(new, lambda entry: entry.candidate):
            same = list(group)
            if whole:
                self.whole.add(candidate)
            for start in range(0, len(same), CONFIGS_PER_ORDER):
                batch = same[start : start + CONFIGS_PER_ORDER]
                order = Order(
                    source=candidate.source,
                    problem=self._task.problem_for(candidate),
                    configs=tuple(entry.config for entry in batch),
                    further=CONFIGS_PER_ORDER if whole else 0,
                    calls=self._calls,
                    device=self._workers.device,
                    timeout=self._task.timeout,
                )
                keys = (entry.model_dump_json() for entry in batch)
                self._placed |= dict.fromkeys(keys, self._workers.build(order))

    def collect(self, entries: Sequence[Entry]) -> Iterator[tuple[Entry, str]]:
        """Each entry with its builds, as they are done. One that was never placed has none."""
        batches: dict[Future[str], list[Entry]] = defaultdict(list)
        for entry in entries:
            if future := self._placed.pop(entry.model_dump_json(), None):
                batches[future].append(entry)
            else:
                yield entry, ""
        for done in as_completed(batches):
            builds = "" if done.exception() else done.result()
            yield from ((entry, builds) for entry in batches.pop(done))

    @cached_property
    def _calls(self) -> tuple[tuple[Form, ...], ...]:
        return planned_calls(self._task, with_probes=self._stage == "examine")


def judge_all(
    workers: Workers,
    stage: Stage,
    task: Task,
    entries: Sequence[Entry],
    orders: Orders | None = None,
) -> Iterator[tuple[Entry, Evaluation]]:
    """In the order in which they are done. `orders` for tuning are placed by the caller alone."""
    method = Evaluator.examine if stage == "examine" else Evaluator.tune
    may_place = orders is None or stage == "examine"
    orders = orders or Orders(workers, stage, task)
    if may_place and len(entries) > 1:  # a single one is quicker to fail before all cases are drawn
        orders.place(entries)
        ask(workers, partial(Evaluator.get_ready, task=task))
    ready = orders.collect(entries)
    sent: list[Entry] = []

    def requests() -> Iterator[Request[Evaluation]]:
        for entry, builds in ready:
            sent.append(entry)
            yield partial(retried, partial(method, task=task, entry=entry, builds=builds))

    for position, evaluation in workers.map(requests()):
        yield sent[position], evaluation


def planned_calls(task: Task, with_probes: bool) -> tuple[tuple[Form, ...], ...]:
    context = task.context.load()
    plans = [(workload.sizes, context.timed_layouts, False) for workload in task.workloads]
    if with_probes:
        probes = plan_probes(context, task.workloads, context.has_shapes_at)
        plans += [(probe.sizes, probe.layouts, True) for probe in probes]
    calls = (
        tuple(
            Form(
                shape=tensor.shape(sizes),
                dtype=dtype_name(tensor.dtype),
                layout=layouts[name],
                ragged=ragged and layouts[name] in SLICES,
            )
            for name, tensor in context.inputs.items()
        )
        for sizes, layouts, ragged in plans
        if context.has_shapes_at(sizes)
    )
    return tuple(dict.fromkeys(calls))
