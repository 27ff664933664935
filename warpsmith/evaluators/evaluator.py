"""The judge of one device. It holds the expected values, and never loads a candidate."""

import gc
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import torch

from warpsmith.errors import InfraError, InvalidTask
from warpsmith.evaluators.constraints import check_invariance
from warpsmith.evaluators.contender import Contender
from warpsmith.evaluators.device import Device, DeviceType
from warpsmith.evaluators.evaluation import (
    Entry,
    Evaluation,
    Failure,
    Lead,
    NotInvariant,
    Stage,
    Task,
    Verdict,
)
from warpsmith.evaluators.exam import Exam
from warpsmith.evaluators.examination import RIGHT, Passed, examine, scrutinize
from warpsmith.evaluators.lead import measure_lead
from warpsmith.evaluators.lock import exclusive
from warpsmith.evaluators.lookout import LOOKS_TO_CLEAR, Shared
from warpsmith.evaluators.machine import describe_device
from warpsmith.evaluators.memory import is_out_of_memory
from warpsmith.evaluators.nsight import NoCounters, Nsight
from warpsmith.evaluators.profile import Profile
from warpsmith.evaluators.ranges import only, widest_ranges
from warpsmith.evaluators.rivals import Rivals
from warpsmith.evaluators.sandboxing import start_sandboxes
from warpsmith.evaluators.sanitizer import Sanitizer
from warpsmith.evaluators.seat import Seat
from warpsmith.evaluators.stopwatch import CALLS
from warpsmith.evaluators.survey import Survey
from warpsmith.evaluators.surveying import survey
from warpsmith.sandbox.sandbox import Sandbox


class Evaluator:
    """In each stage, `builds` is what a builder compiled for that candidate in advance."""

    def __init__(
        self, device_type: DeviceType, sandboxes: tuple[Sandbox, Sandbox] | None = None
    ) -> None:
        for_candidates, for_pytorch = sandboxes or start_sandboxes(device_type)
        self._device = describe_device(device_type)
        self._seat = Seat(self._device, for_candidates)
        self._rivals = Rivals(self._device, for_pytorch)
        self._sanitizer = Sanitizer(self._device)
        self._nsight = Nsight(self._device)
        self._exam: Exam | None = None
        self._unbilled_seconds = 0.0

    def device(self) -> Device:
        return self._device

    def baseline(self, task: Task, artifacts: str = "") -> Survey:
        """`artifacts` are those of an earlier survey of this task, on this kind of device."""
        with self._turn(task) as exam:
            self._seat.vacate()
            self._unbilled_seconds = 0.0  # its caller times the whole of it
            self._rivals.take_artifacts(exam, artifacts)
            return survey(exam, self._rivals)

    def get_ready(self, task: Task) -> None:
        """Draws the cases while candidates are built. What fails here fails again in a stage."""
        with suppress(InvalidTask, InfraError, RuntimeError), self._turn(task) as exam:
            start = time.monotonic()
            exam.draw_ahead()
            self._unbilled_seconds += time.monotonic() - start

    def examine(self, task: Task, entry: Entry, builds: str = "") -> Evaluation:
        """Verifies a new candidate on every case, and times it."""

        def judge(exam: Exam, contender: Contender) -> Passed:
            passed = replace(examine(exam, contender), languages=contender.session.languages())
            return passed if contender.session.interpreted else self._timed(exam, contender, passed)

        return self._evaluate("examine", task, entry, builds, judge)

    def tune(self, task: Task, entry: Entry, builds: str = "") -> Evaluation:
        """Verifies and times another configuration, on the workloads alone."""

        def judge(exam: Exam, contender: Contender) -> Passed:
            error = contender.verify(exam.workloads)
            if axis := exam.context.constraints.batch_invariant:
                for case in exam.workloads:
                    check_invariance(exam, case, contender, axis)
            return self._timed(exam, contender, Passed("It is right on the workloads", error))

        return self._evaluate("tune", task, entry, builds, judge)

    def profile(self, task: Task, entry: Entry) -> Evaluation:
        """Reads the GPU's counters for an entry that is known to be correct. It judges nothing."""
        start = time.monotonic()
        profiles: tuple[Profile, ...] = ()
        reason = self._nsight.obstacle
        if not reason:
            try:
                with self._turn(task) as exam:
                    start = time.monotonic()
                    profiles = self._counted(exam, entry)
                reason = "Nsight Compute read its counters"
            except (NoCounters, Failure, InvalidTask, InfraError, RuntimeError) as error:
                reason = str(error).partition("\n")[0]
            self._nsight.get_ready()
        return Evaluation(
            stage="profile",
            verdict=Verdict.CORRECT,
            reason=reason,
            config=entry.config or {},
            profiles=profiles,
            seconds=time.monotonic() - start,
        )

    def confirm(
        self,
        task: Task,
        entry: Entry,
        workloads: Sequence[int],
        own: Mapping[int, Entry],
        find_ranges: bool,
        artifacts: str = "",
    ) -> Evaluation:
        """Verifies a finalist in a fresh process, and measures it against the baseline.

        `own` has the user's kernel for each workload, if that is part of the baseline.
        """

        def duel(exam: Exam, finalist: Contender) -> Passed:
            self._sanitizer.get_ready()
            error = max(finalist.verify(exam.probes()), finalist.verify(exam.workloads))
            error = max(error, *(finalist.verify(exam.at_full_size(n)) for n in workloads))
            scrutinize(exam, finalist)
            with finalist.session.frozen():
                self._rivals.take_artifacts(exam, artifacts)
            leads = [self._lead(exam, index, finalist, own.get(index)) for index in workloads]
            reason = RIGHT.format(exam.case_count)
            may_ship = any(_may_ship(exam, lead) for lead in leads)
            if may_ship and {"triton", "cuda"} & {*finalist.session.languages()}:
                reason += self._sanitized(exam, finalist)
            if find_ranges:
                leads = [self._ranged(exam, lead, entry, own.get(lead.workload)) for lead in leads]
            return Passed(reason, error, leads=tuple(leads))

        return self._evaluate("confirm", task, entry, "", duel)

    def close(self) -> None:
        self._seat.close()
        self._rivals.close()
        self._sanitizer.close()
        self._nsight.close()

    @contextmanager
    def _turn(self, task: Task) -> Iterator[Exam]:
        if self._device.type == "cuda":  # another command can have the card during these imports
            self._rivals.wait_until_loaded()
        with exclusive(self._device):
            try:
                exam = self._exam_of(task)
                # An import in the background would disturb the times of a CPU.
                self._seat.wait_until_loaded()
                self._rivals.wait_until_loaded()
                yield exam
            except Shared as disturbance:
                raise self._culprit(exam, disturbance) from None
            finally:
                if self._device.type == "cuda":
                    torch.cuda.empty_cache()  # leaves the card's memory to the candidates

    def _exam_of(self, task: Task) -> Exam:
        if self._exam is None or self._exam.task != task:
            start = time.monotonic()
            self._seat.vacate()
            if self._exam:  # a large task needs all the memory that the last one held
                self._exam.context.forget_weights()
                self._exam = None
            if self._device.type == "cuda":
                gc.collect()
                torch.cuda.empty_cache()
            self._rivals.forget()
            self._exam = Exam(task, self._device)
            self._unbilled_seconds += time.monotonic() - start
        return self._exam

    def _culprit(self, exam: Exam, disturbance: Shared) -> Exception:
        """The candidate, if the disturbance ends with its process."""
        was_seated = self._seat.is_taken
        self._seat.vacate()
        if not was_seated or exam.lookout.is_shared(LOOKS_TO_CLEAR):
            return disturbance
        return Failure(Verdict.REJECTED, "it keeps the GPU busy after run() has returned")

    def _evaluate(
        self,
        stage: Stage,
        task: Task,
        entry: Entry,
        builds: str,
        judge: Callable[[Exam, Contender], Passed],
    ) -> Evaluation:
        """No verdict may come from the memory that the judge spends on being quick."""
        evaluation = self._attempt(stage, task, entry, builds, judge)
        is_short = evaluation.verdict in (Verdict.OUT_OF_MEMORY, Verdict.INFRA_ERROR)
        if is_short and self._exam and self._exam.make_room():
            return self._attempt(stage, task, entry, builds, judge).after(evaluation)
        return evaluation

    def _attempt(
        self,
        stage: Stage,
        task: Task,
        entry: Entry,
        builds: str,
        judge: Callable[[Exam, Contender], Passed],
    ) -> Evaluation:
        known: dict[str, object] = {"stage": stage, "config": entry.config or {}}
        start = time.monotonic()
        try:
            with self._turn(task) as exam:
                start = time.monotonic()
                if stage != "tune":
                    self._seat.vacate()
                contender = self._seat.contender(entry, task, builds)
                session = contender.session
                known |= {"config": contender.config, "configs": session.configs}
                known["is_exportable"] = session.is_exportable
                passed = judge(exam, contender)
                self._seat.keep_builds()
                known |= {"verdict": Verdict.CORRECT, **vars(passed)}
        except Failure as failure:
            known |= {"verdict": failure.verdict, "reason": failure.reason}
            known["varies_with_batch"] = isinstance(failure, NotInvariant)
        except InvalidTask as error:
            known |= {"verdict": Verdict.INVALID_TASK, "reason": str(error)}
        except (InfraError, RuntimeError) as error:
            if not (isinstance(error, InfraError) or is_out_of_memory(error)):
                raise
            known |= {"verdict": Verdict.INFRA_ERROR, "reason": str(error)}
        if known["verdict"] != Verdict.CORRECT or stage == "confirm":
            self._seat.vacate()
        start, self._unbilled_seconds = start - self._unbilled_seconds, 0.0
        return Evaluation.model_validate(known | {"seconds": time.monotonic() - start})

    def _timed(self, exam: Exam, contender: Contender, passed: Passed) -> Passed:
        timings, profiles = [], []
        for case in exam.workloads:
            if not contender.session.alive:  # it died under the profiler, which is no verdict
                contender = self._seat.contender(_entry_of(contender), exam.task)
                contender.verify([case])
            with contender.holding(case):
                timings.append(exam.lookout.steady(partial(contender.time, case, CALLS, True)))
                profiles.append(contender.profile())
        return replace(passed, timings=tuple(timings), profiles=tuple(profiles))

    def _counted(self, exam: Exam, entry: Entry) -> tuple[Profile, ...]:
        """The two profilers exclude each other, and only PyTorch's knows ops and true times."""
        self._nsight.get_ready()
        profiles = []
        try:
            for case in exam.workloads:
                contender = self._seat.contender(entry, exam.task)
                with contender.holding(case):
                    contender.verify([case])
                    profiles.append(contender.profile())
            self._seat.keep_builds()
        finally:
            self._seat.vacate()  # leaves the card's memory to the replays
        builds = self._seat.builds_of(entry.candidate)
        return self._nsight.count(exam, _entry_of(contender), builds, profiles)

    def _lead(self, exam: Exam, index: int, finalist: Contender, own: Entry | None) -> Lead:
        with finalist.session.frozen():
            field = self._rivals.on(exam, index, own)
        finalist.session.allow(exam.task.timeout)
        return measure_lead(exam, index, finalist, field)

    def _sanitized(self, exam: Exam, finalist: Contender) -> str:
        self._seat.keep_builds()
        builds = self._seat.builds_of(finalist.session.candidate)
        if obstacle := self._sanitizer.check(exam, _entry_of(finalist), builds):
            return f", but compute-sanitizer could not check it: {obstacle}"
        return ", and compute-sanitizer found nothing"

    def _ranged(self, exam: Exam, lead: Lead, entry: Entry, own: Entry | None) -> Lead:
        if not _may_ship(exam, lead):
            return lead
        sizes = exam.workloads[lead.workload].sizes
        fallback = self._rivals.eager(exam)
        if own and lead.baseline.own == lead.baseline.best:
            fallback = self._rivals.own(exam, own)
        try:
            ranges = widest_ranges(exam, sizes, self._seat.contender(entry, exam.task), fallback)
        except Failure as failure:
            if failure.verdict in (Verdict.INCORRECT, Verdict.REJECTED):
                raise
            self._seat.vacate()  # a size beyond its means is no fault, but ends its range
            ranges = only(sizes)
        return lead.model_copy(update={"ranges": ranges})


def _may_ship(exam: Exam, lead: Lead) -> bool:
    return lead.wins or bool(exam.context.constraints.batch_invariant)


def _entry_of(contender: Contender) -> Entry:
    return Entry(candidate=contender.session.candidate, config=contender.config)
