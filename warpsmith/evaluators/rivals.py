"""What a finalist has to beat: PyTorch, eager and compiled, and the user's own kernel."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

from pydantic import JsonValue

from warpsmith.context.context import label
from warpsmith.context.tensor import dtype_name
from warpsmith.errors import InvalidTask
from warpsmith.evaluators.case import Case
from warpsmith.evaluators.contender import Contender, rival_failed
from warpsmith.evaluators.device import Device, DeviceType
from warpsmith.evaluators.evaluation import Baseline, Entry, Failure, Verdict
from warpsmith.evaluators.exam import Exam
from warpsmith.evaluators.floor import Floor
from warpsmith.evaluators.sandboxing import kernel_policy
from warpsmith.evaluators.seat import Seat
from warpsmith.evaluators.session import Session
from warpsmith.evaluators.survey import Demand, Rates
from warpsmith.kernels.candidate import Candidate, Config
from warpsmith.sandbox.sandbox import Sandbox
from warpsmith.template import render

COMPILE_MODES: dict[DeviceType, str] = {"cpu": "default", "cuda": "max-autotune-no-cudagraphs"}
BASELINE_SECONDS = 1800  # autotuning one large matrix product takes over a minute
CHOOSING_CALLS = 5
EAGER: Config = {"compiled": False}
COMPILED: Config = {"compiled": True}


@dataclass(frozen=True)
class Field:
    """The rivals on one workload: "eager", and perhaps "compiled" and "own"."""

    rivals: dict[str, Contender]
    demand: Demand
    note: str

    def baseline(self, times: Mapping[str, float]) -> Baseline:
        return Baseline(
            floor=self.demand.floor,
            eager=times["eager"],
            compiled=times.get("compiled"),
            own=times.get("own"),
            note=self.note,
        )


@dataclass(frozen=True)
class _Lineup:
    """What outlasts a session of a Field."""

    configs: dict[str, Config]
    demand: Demand
    note: str


class Rivals:
    def __init__(self, device: Device, sandbox: Sandbox) -> None:
        self._device = device
        self._pytorch = Seat(device, sandbox)
        self._own: Seat | None = None
        self._lineups: dict[int, _Lineup] = {}
        self._reference: Candidate | None = None
        self._artifacts = ""

    def wait_until_loaded(self) -> None:
        self._pytorch.wait_until_loaded()

    def forget(self) -> None:
        """Drops what was learned about the last task, and frees its memory."""
        self._lineups, self._reference, self._artifacts = {}, None, ""
        if self._own:
            self._own.vacate()
        if self._device.type == "cuda":  # on a CPU, its imports would disturb a timing
            self._pytorch.get_ready()

    def take_artifacts(self, exam: Exam, artifacts: str) -> None:
        """They go into the cache on disk, and so outlast the session that loads them."""
        if artifacts and artifacts != self._artifacts:
            try:
                self._session(exam).ask_aside("take_artifacts", artifacts=artifacts)
            except Failure:  # a reference that does not load is reported when it is run
                self._pytorch.vacate()
            self._artifacts = artifacts

    def artifacts(self, exam: Exam) -> str:
        made = str(self._session(exam).ask_aside("artifacts").get("artifacts", ""))
        self._artifacts = made or self._artifacts
        return made

    def rates(self, exam: Exam) -> Rates:
        has_operations = any(each.demand.operations for each in self._lineups.values())
        return self._floor.rates(exam.context, has_operations)

    def on(self, exam: Exam, workload: int, own: Entry | None = None) -> Field:
        case = exam.workloads[workload]
        if workload not in self._lineups:
            self._lineups[workload] = self._assemble(exam, case)
        lineup, eager = self._lineups[workload], self.eager(exam)
        rivals = {name: replace(eager, config=each) for name, each in lineup.configs.items()}
        if own:
            rivals["own"] = self.own(exam, own)
            rivals["own"].verify([case])
        return Field(rivals, lineup.demand, lineup.note)

    def eager(self, exam: Exam) -> Contender:
        return Contender(self._session(exam), EAGER, is_rival=True)

    def own(self, exam: Exam, entry: Entry) -> Contender:
        self._own = self._own or Seat(self._device, Sandbox(kernel_policy(self._device.type)))
        try:
            return replace(self._own.contender(entry, exam.task), is_rival=True)
        except Failure as failure:
            raise rival_failed(entry.candidate.name, failure) from None

    def close(self) -> None:
        for seat in filter(None, (self._pytorch, self._own)):
            seat.close()

    @cached_property
    def _floor(self) -> Floor:
        return Floor(self._device)

    def _session(self, exam: Exam) -> Session:
        self._reference = self._reference or self._as_candidate(exam)
        return self._pytorch.session(self._reference, BASELINE_SECONDS)

    def _as_candidate(self, exam: Exam) -> Candidate:
        source = render(
            "evaluators/baseline.py.jinja",
            context=exam.task.context,
            digest=hashlib.sha256(exam.task.context.model_dump_json().encode()).hexdigest(),
            workloads=[label(case.sizes) for case in exam.workloads],
            mode=COMPILE_MODES[self._device.type],
            device=self._device,
        )
        return Candidate(name="baseline", source=source, origin="baseline")

    def _assemble(self, exam: Exam, case: Case) -> _Lineup:
        if obstacle := self._obstacle(exam, case, EAGER):
            self._pytorch.vacate()
            raise InvalidTask(
                f"The reference fails when it runs alone in the sandbox. {obstacle}. "
                "It may use only installed packages and the top-level code of its own file."
            )
        configs, notes = {"eager": EAGER}, []
        # Autotuning times kernels too, and a disturbed choice would stay in the cache.
        exam.lookout.steady(lambda: None)
        if obstacle := self._obstacle(exam, case, COMPILED):
            notes.append(f"torch.compile is left out of the baseline. {obstacle}")
        else:
            configs["compiled"] = COMPILED
        if precision := exam.context.constraints.precision:
            dtypes: list[JsonValue] = [dtype_name(e.dtype) for e in case.expected]
            for name, config in list(configs.items()):
                reduced = {**config, "precision": precision, "dtypes": dtypes}
                if obstacle := self._obstacle(exam, case, reduced):
                    notes.append(f"The {name} baseline cannot use {precision}. {obstacle}")
                else:
                    configs[name] = min(config, reduced, key=partial(self._time, exam, case))
        return _Lineup(configs, self._floor.demand(exam.context, case), "\n".join(notes))

    def _obstacle(self, exam: Exam, case: Case, config: Config) -> str:
        """Why that way of running the reference is no baseline, if it is not."""
        try:
            self._session(exam).verify(case, config)
        except Failure as failure:
            # The judge's own memory must not thin out the baseline, under any name for the error.
            if failure.verdict != Verdict.INCORRECT and exam.make_room():
                return self._obstacle(exam, case, config)
            return failure.reason
        return ""

    def _time(self, exam: Exam, case: Case, config: Config) -> float:
        rival = replace(self.eager(exam), config=config)
        return exam.lookout.steady(partial(rival.time, case, CHOOSING_CALLS)).time
