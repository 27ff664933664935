"""Runs a winner under compute-sanitizer, which sees the stray reads that change no result."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from warpsmith.evaluators.device import Device
from warpsmith.evaluators.evaluation import Entry, Failure, Verdict
from warpsmith.evaluators.exam import Exam
from warpsmith.evaluators.sandboxing import kernel_policy, optional_nvcc
from warpsmith.evaluators.session import Session
from warpsmith.evaluators.tool import Tool

_PROGRAM = "compute-sanitizer"
_OPTIONS = (
    *("--tool=memcheck", "--report-api-errors=no", "--show-backtrace=no", "--print-limit=1"),
    "--launch-timeout=0",  # its process waits for a winner, and by default it gives up after 60 s
)
_ENVIRONMENT = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}  # so that each tensor has its own bounds
_REPORT = re.compile(r"=+ (Invalid __\w+__ .*)((?:\n=+ {3,}.*){0,4})")


class Sanitizer(Tool):
    def __init__(self, device: Device) -> None:
        policy = kernel_policy(device.type)
        policy = replace(policy, environment=policy.environment | _ENVIRONMENT)
        super().__init__(device, policy, [_PROGRAM, *_OPTIONS])
        nvcc = optional_nvcc() if device.type == "cuda" else None
        if not (nvcc and Path(nvcc).with_name(_PROGRAM).exists()):
            self.obstacle = "it is not installed beside nvcc"

    def check(self, exam: Exam, entry: Entry, builds: Sequence[str]) -> str:
        """What kept it from running to the end, if anything. Raises Failure if it finds a fault."""

        def verify(session: Session) -> None:
            for case in exam.typical_cases():
                session.verify(case, entry.config or {})

        if not (outcome := self.run(exam.task, entry, builds, verify)):
            return self.obstacle
        failure = outcome.failure
        if failure and failure.verdict == Verdict.INCORRECT:  # its other timing can show a race
            raise failure.during("Under compute-sanitizer")
        # A crash that comes with no report may be the sanitizer's doing, and is no verdict.
        obstacle = failure.reason if failure else ""
        if report := _REPORT.search(f"{obstacle}\n{outcome.output}"):
            where = (line.strip("= ") for line in report[2].strip().splitlines())
            raise Failure(Verdict.INCORRECT, f"compute-sanitizer: {', '.join([report[1], *where])}")
        return obstacle
