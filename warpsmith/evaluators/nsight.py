"""Runs a candidate under Nsight Compute, which reads the GPU's own counters."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from warpsmith.evaluators.counters import metrics, read_report, with_counters
from warpsmith.evaluators.device import Device
from warpsmith.evaluators.evaluation import Entry
from warpsmith.evaluators.exam import Exam
from warpsmith.evaluators.profile import Profile
from warpsmith.evaluators.sandboxing import kernel_policy, optional_nvcc
from warpsmith.evaluators.session import Session
from warpsmith.evaluators.tool import COMPLAINT, Tool

MAX_LAUNCHES = 64  # over all workloads; each is replayed about ten times
ROW_BYTES = 8 << 10  # the mangled name of a CUTLASS kernel takes a few thousand

_INSTALLATIONS = Path("/opt/nvidia/nsight-compute")  # the toolkit's ncu is a script that looks here
_OPTIONS = (
    *("--clock-control", "none"),
    *("--profile-from-start", "off"),
    *("--launch-count", str(MAX_LAUNCHES)),
    *("--print-kernel-base", "mangled"),  # its own demangling differs from the profiler's
    *("--print-units", "base"),
    *("--page", "raw"),
    "--csv",
)
_ENVIRONMENT = {"NV_COMPUTE_PROFILER_DISABLE_STOCK_FILE_DEPLOYMENT": "1"}
_OBSTACLES = {
    "ERR_NVGPUCTRPERM": "the driver lets only administrators read counters",
    "Failed to initialize the profiler": "Nsight Compute does not work with this driver",
    "not compatible with the installed driver": "Nsight Compute does not work with this driver",
    "Profiling is not supported": "Nsight Compute does not support this GPU",
}


class NoCounters(Exception):
    """Its message is a short phrase that says why."""


class Nsight(Tool):
    def __init__(self, device: Device) -> None:
        program, policy = find_ncu(), kernel_policy(device.type)
        folder = program and (
            program.parents[1] if program.parent.name == "bin" else program.parent
        )
        policy = replace(
            policy,
            readable=(*policy.readable, _INSTALLATIONS, *filter(None, [folder])),
            environment=policy.environment | _ENVIRONMENT,
            output_bytes=MAX_LAUNCHES * ROW_BYTES,
        )
        wanted = ",".join(metrics(device.capability))
        super().__init__(device, policy, [str(program), *_OPTIONS, "--metrics", wanted])
        if device.type != "cuda":
            self.obstacle = "only a GPU has counters"
        elif not program:
            self.obstacle = "Nsight Compute is not installed"

    def count(
        self, exam: Exam, entry: Entry, builds: Sequence[str], profiles: Sequence[Profile]
    ) -> tuple[Profile, ...]:
        """The workloads' profiles, with counters on the kernels that it got to."""

        def call(session: Session) -> None:
            for case in exam.workloads:
                session.count(case, entry.config or {})

        if not (outcome := self.run(exam.task, entry, builds, call)):
            self.obstacle = f"Nsight Compute cannot run: {self.obstacle}"
            raise NoCounters(self.obstacle)
        calls = read_report(outcome.output)
        counted = tuple(map(with_counters, profiles, [*calls, *[()] * len(profiles)]))
        if any(kernel.counters for profile in counted for kernel in profile.kernels):
            return counted
        reason = outcome.failure.reason if outcome.failure else ""
        errors = COMPLAINT.findall(f"{outcome.output}\n{reason}")
        cause = errors[0] if errors else reason
        known = (text for sign, text in _OBSTACLES.items() if sign in " ".join(errors))
        self.obstacle = next(known, "")
        if not (self.obstacle or calls or outcome.failure):  # not even the runner's own kernel
            self.obstacle = cause or "Nsight Compute reports nothing on this machine"
        raise NoCounters(self.obstacle or cause or "Nsight Compute saw none of its kernels")


def find_ncu() -> Path | None:
    nvcc = optional_nvcc()
    beside = [Path(nvcc).with_name("ncu")] if nvcc else []
    places = [*beside, "ncu", *sorted(_INSTALLATIONS.glob("*/ncu"), reverse=True)]
    found = (shutil.which(str(place)) for place in places)
    return next((Path(each).resolve() for each in found if each), None)
