"""The judge of one device. It holds the expected values, and never loads a candidate."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import torch

from warpsmith.context.context import label
from warpsmith.errors import InfraError, InvalidTask
from warpsmith.evaluators.baseline import (
    BASELINE_SECONDS,
    COMPILED,
    EAGER,
    at_lowest_precision,
    baseline_candidate,
    compile_obstacle,
    reference_failed,
)
from warpsmith.evaluators.case import Case
from warpsmith.evaluators.constraints import enforce
from warpsmith.evaluators.contender import Contender, rival_failed
from warpsmith.evaluators.device import Device, DeviceType
from warpsmith.evaluators.evaluation import (
    Baseline,
    Entry,
    Evaluation,
    Failure,
    Lead,
    Stage,
    Task,
    Timing,
    Verdict,
)
from warpsmith.evaluators.exam import Exam
from warpsmith.evaluators.floor import Floor
from warpsmith.evaluators.inputs import TYPICAL
from warpsmith.evaluators.lead import measure_lead
from warpsmith.evaluators.lock import exclusive
from warpsmith.evaluators.machine import describe_device
from warpsmith.evaluators.ranges import only, widest_ranges
from warpsmith.evaluators.sandboxing import kernel_policy, start_sandboxes
from warpsmith.evaluators.seat import Seat
from warpsmith.evaluators.session import Session
from warpsmith.kernels.candidate import Config
from warpsmith.sandbox.sandbox import Sandbox

CALLS = 11
RIGHT = "It is right on every case"
INTERPRETED_ELEMENTS = 1 << 20
INTERPRETED_ROWS = 128  # the interpreter takes some 10 ms for each program of a launch


@dataclass(frozen=True)
class Passed:
    """What a stage found out about a correct candidate."""

    reason: str
    error: float
    timings: tuple[Timing, ...] = ()
    leads: tuple[Lead, ...] = ()


class Evaluator:
    def __init__(
        self, device_type: DeviceType, sandboxes: tuple[Sandbox, Sandbox] | None = None
    ) -> None:
        sandboxes = sandboxes or start_sandboxes(device_type)
        self._device = describe_device(device_type)
        self._seat, self._pytorch = (Seat(self._device, sandbox) for sandbox in sandboxes)
        self._own: Seat | None = None
        self._exam: Exam | None = None
        self._compile_obstacles: dict[str, str] = {}
        self._floors: dict[str, float] = {}

    def device(self) -> Device:
        return self._device

    def baseline(self, task: Task) -> list[Baseline]:
        with self._turn(task) as exam:
            return [self._baseline(exam, case) for case in exam.workloads]

    def examine(self, task: Task, entry: Entry) -> Evaluation:
        """Verifies a new candidate on every case, and times it."""
        return self._evaluate("examine", task, entry, self._examine)

    def tune(self, task: Task, entry: Entry) -> Evaluation:
        """Verifies and times another configuration, on the workloads alone."""
        return self._evaluate("tune", task, entry, self._time)

    def confirm(
        self,
        task: Task,
        entry: Entry,
        workloads: Sequence[int],
        own: Mapping[int, Entry],
        find_ranges: bool,
    ) -> Evaluation:
        """Verifies a finalist in a fresh process, and measures it against the baseline.

        `own` has the user's kernel for each workload, if that is part of the baseline.
        """

        def duel(exam: Exam, finalist: Contender) -> Passed:
            error = max(finalist.verify(exam.probes()), finalist.verify(exam.workloads))
            _scrutinize(exam, finalist)
            leads = [self._lead(exam, index, finalist, own.get(index)) for index in workloads]
            if find_ranges:
                leads = [
                    self._with_ranges(exam, lead, entry, own.get(lead.workload)) for lead in leads
                ]
            return Passed(RIGHT, error, leads=tuple(leads))

        return self._evaluate("confirm", task, entry, duel)

    def close(self) -> None:
        for seat in filter(None, (self._seat, self._pytorch, self._own)):
            seat.close()

    @contextmanager
    def _turn(self, task: Task) -> Iterator[Exam]:
        with exclusive(self._device):
            if self._exam is None or self._exam.task != task:
                self._exam = None  # frees the last task's cases first
                self._compile_obstacles, self._floors = {}, {}
                self._exam = Exam(task, self._device.type)
            try:
                # An import in the background would disturb the times of a CPU.
                self._seat.wait_until_loaded()
                self._pytorch.wait_until_loaded()
                yield self._exam
            finally:
                if self._device.type == "cuda":
                    torch.cuda.empty_cache()  # leaves the card's memory to the candidates

    def _evaluate(
        self,
        stage: Stage,
        task: Task,
        entry: Entry,
        judge: Callable[[Exam, Contender], Passed],
    ) -> Evaluation:
        config = entry.config or {}
        configs: tuple[Config, ...] = ()
        start = time.monotonic()
        verdict, found = Verdict.CORRECT, None
        try:
            with self._turn(task) as exam:
                start = time.monotonic()
                if stage != "tune":
                    self._seat.vacate()
                contender = _seated(self._seat, entry, task)
                config, configs = contender.config, contender.session.configs
                passed = judge(exam, contender)
                self._seat.keep_builds()
                found, reason = passed, passed.reason
        except Failure as failure:
            verdict, reason = failure.verdict, failure.reason
        except InvalidTask as error:
            verdict, reason = Verdict.INVALID_TASK, str(error)
        except (InfraError, torch.OutOfMemoryError) as error:
            verdict, reason = Verdict.INFRA_ERROR, str(error)
        if found is None or stage == "confirm":
            self._seat.vacate()
        return Evaluation(
            stage=stage,
            verdict=verdict,
            reason=reason,
            config=config,
            configs=configs,
            error=found.error if found else None,
            timings=found.timings if found else (),
            leads=found.leads if found else (),
            seconds=time.monotonic() - start,
        )

    def _examine(self, exam: Exam, contender: Contender) -> Passed:
        probes = exam.probes()
        error = contender.verify([next(probes, exam.workloads[0])])
        if not contender.session.interpreted:
            error = max(error, contender.verify(probes), contender.verify(exam.workloads))
            _scrutinize(exam, contender)
            return Passed(RIGHT, error, _timings(exam, contender))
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

    def _time(self, exam: Exam, contender: Contender) -> Passed:
        error = contender.verify(exam.workloads)
        return Passed("It is right on the workloads", error, _timings(exam, contender))

    @cached_property
    def _floor(self) -> Floor:
        return Floor(self._device)

    def _floor_of(self, exam: Exam, case: Case) -> float:
        if (key := label(case.sizes)) not in self._floors:
            self._floors[key] = self._floor.of(exam.context, case)
        return self._floors[key]

    def _pytorch_session(self, exam: Exam) -> Session:
        candidate = baseline_candidate(exam.task, self._device.type)
        return self._pytorch.session(candidate, BASELINE_SECONDS)

    def _rivals(self, exam: Exam, case: Case) -> tuple[dict[str, Contender], str]:
        try:
            obstacle = self._compile_obstacles.get(label(case.sizes))
            obstacle = obstacle or compile_obstacle(self._pytorch_session(exam), case)
            self._compile_obstacles[label(case.sizes)] = obstacle
            session = self._pytorch_session(exam)  # a failed compile may have ended the last one
            session.verify(case, EAGER)
        except Failure as failure:
            self._pytorch.vacate()
            raise reference_failed(failure) from None
        rivals = {"eager": Contender(session, EAGER, is_rival=True)}
        if not obstacle:
            rivals["compiled"] = Contender(session, COMPILED, is_rival=True)
        if precision := exam.context.constraints.precision:
            rivals = {name: at_lowest_precision(r, case, precision) for name, r in rivals.items()}
        return rivals, obstacle

    def _baseline(self, exam: Exam, case: Case) -> Baseline:
        rivals, note = self._rivals(exam, case)
        times = {name: rival.time(case, CALLS).device for name, rival in rivals.items()}
        floor = self._floor_of(exam, case)
        return Baseline(
            floor=floor, eager=times["eager"], compiled=times.get("compiled"), note=note
        )

    def _own_kernel(self, exam: Exam, own: Entry) -> Contender:
        self._own = self._own or Seat(self._device, Sandbox(kernel_policy(self._device.type)))
        try:
            return replace(_seated(self._own, own, exam.task), is_rival=True)
        except Failure as failure:
            raise rival_failed(own.candidate.name, failure) from None

    def _lead(self, exam: Exam, index: int, finalist: Contender, own: Entry | None) -> Lead:
        case = exam.workloads[index]
        rivals, note = self._rivals(exam, case)
        if own:
            rivals["own"] = self._own_kernel(exam, own)
            rivals["own"].verify([case])
        finalist.session.allow(exam.task.timeout)
        return measure_lead(exam, index, finalist, rivals, self._floor_of(exam, case), note)

    def _with_ranges(self, exam: Exam, lead: Lead, entry: Entry, own: Entry | None) -> Lead:
        if not lead.wins:
            return lead
        sizes = exam.workloads[lead.workload].sizes
        fallback = Contender(self._pytorch_session(exam), EAGER, is_rival=True)
        if own and lead.baseline.own == lead.baseline.best:
            fallback = self._own_kernel(exam, own)
        try:
            ranges = widest_ranges(exam, sizes, _seated(self._seat, entry, exam.task), fallback)
        except Failure as failure:
            if failure.verdict in (Verdict.INCORRECT, Verdict.REJECTED):
                raise
            self._seat.vacate()  # a size beyond its means is no fault, but ends its range
            ranges = only(sizes)
        return lead.model_copy(update={"ranges": ranges})


def _seated(seat: Seat, entry: Entry, task: Task) -> Contender:
    problem = task.context.problem
    if problem and entry.candidate.origin != "user":
        # Without the text there is no ModelNew, which could win but could not be exported.
        problem = problem.model_copy(update={"text": ""})
    session = seat.session(entry.candidate, task.timeout, problem)
    return Contender(session, session.configs[0] if entry.config is None else entry.config)


def _timings(exam: Exam, contender: Contender) -> tuple[Timing, ...]:
    return tuple(contender.time(case, CALLS, check=True) for case in exam.workloads)


def _scrutinize(exam: Exam, contender: Contender) -> None:
    """Looks for what right results can hide: stray accesses, and broken constraints."""
    for case in chain(exam.probes(only=TYPICAL) if exam.context.axes else (), exam.workloads):
        contender.session.verify_guarded(case, contender.config)
    enforce(exam, contender)


def _is_quick_to_interpret(case: Case) -> bool:
    return all(
        x.numel() <= INTERPRETED_ELEMENTS and x.shape[:-1].numel() <= INTERPRETED_ROWS
        for x in case.inputs
    )
