"""PyTorch's times on a task, eager and compiled."""

from dataclasses import replace

from pydantic import JsonValue

from warpsmith.errors import InvalidTask
from warpsmith.evaluators.case import Case
from warpsmith.evaluators.contender import Contender
from warpsmith.evaluators.device import DeviceType
from warpsmith.evaluators.evaluation import Failure, Task
from warpsmith.evaluators.session import Session
from warpsmith.kernels.candidate import Candidate, Config
from warpsmith.template import render

COMPILE_MODES: dict[DeviceType, str] = {"cpu": "default", "cuda": "max-autotune-no-cudagraphs"}
BASELINE_SECONDS = 1800  # autotuning one large matrix product takes over a minute
CHOOSING_CALLS = 5
EAGER: Config = {"compiled": False}
COMPILED: Config = {"compiled": True}


def baseline_candidate(task: Task, device_type: DeviceType) -> Candidate:
    source = render(
        "evaluators/baseline.py.jinja",
        context=task.context,
        workloads=len(task.workloads),
        mode=COMPILE_MODES[device_type],
    )
    return Candidate(name="baseline", source=source, origin="baseline")


def reference_failed(failure: Failure) -> InvalidTask:
    return InvalidTask(
        f"The reference fails when it runs alone in the sandbox. {failure.reason}. "
        "It may use only installed packages and the top-level code of its own file."
    )


def compile_obstacle(session: Session, case: Case) -> str:
    """Compiles the reference for a case, and says why that is no baseline if it is not."""
    try:
        session.verify(case, COMPILED)
    except Failure as failure:
        return f"torch.compile is left out of the baseline. {failure.reason}"
    return ""


def at_lowest_precision(rival: Contender, case: Case, precision: str) -> Contender:
    """The rival in the lowest precision that is allowed, if that is right and faster."""
    dtypes: list[JsonValue] = [str(each.dtype).removeprefix("torch.") for each in case.expected]
    reduced = replace(rival, config={**rival.config, "precision": precision, "dtypes": dtypes})
    try:
        rival.session.verify(case, reduced.config)
    except Failure:
        return rival
    return min(rival, reduced, key=lambda each: each.time(case, CHOOSING_CALLS).device)
