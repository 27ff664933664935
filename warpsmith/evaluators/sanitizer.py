"""Runs a winner under compute-sanitizer, which sees the stray reads that change no result."""

import re
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from warpsmith.errors import InfraError, NoSandbox
from warpsmith.evaluators.device import Device
from warpsmith.evaluators.evaluation import Entry, Failure, Verdict
from warpsmith.evaluators.exam import Exam
from warpsmith.evaluators.sandboxing import kernel_policy, optional_nvcc
from warpsmith.evaluators.session import Session
from warpsmith.sandbox.sandbox import Child, Sandbox

SLOWDOWN = 4  # of the time limit; most of a candidate's time is not in its kernels
_REPORT = re.compile(r"=+ (Invalid __\w+__ .*)((?:\n=+ {3,}.*){0,4})")


class Sanitizer:
    def __init__(self, device: Device) -> None:
        self._device = device
        nvcc = optional_nvcc() if device.type == "cuda" else None
        self._is_usable = bool(nvcc and Path(nvcc).with_name("compute-sanitizer").exists())
        self._sandbox: Sandbox | None = None
        self._ready: Child | None = None

    def get_ready(self) -> None:
        """Starts a process that imports torch in the background."""
        if self._is_usable and not self._ready:
            policy = replace(kernel_policy("cuda"), module="warpsmith.evaluators.sanitized")
            try:
                self._sandbox = self._sandbox or Sandbox(policy)
                self._ready = self._sandbox.spawn()
            except NoSandbox:
                self._is_usable = False

    def check(self, exam: Exam, entry: Entry, builds: str) -> bool:
        """Whether it ran to the end. Raises Failure if it found a fault."""
        self.get_ready()
        child, self._ready = self._ready, None
        if child is None:
            return False
        try:
            session = Session(child, self._device, entry.candidate)
        except InfraError:  # gVisor, for one, does not support it
            child.close()
            self._is_usable = False
            return False
        with closing(session):
            with suppress(Failure):  # without a report, the sanitizer may be the cause
                session.allow(SLOWDOWN * exam.task.timeout)
                session.take_builds(builds)
                session.load(exam.task.problem_for(entry.candidate))
                for case in exam.typical_cases():
                    session.verify(case, entry.config or {})
                return True
            if report := _REPORT.search(child.finish()):
                where = ", ".join(line.strip("= ") for line in report[2].strip().splitlines())
                raise Failure(Verdict.INCORRECT, f"compute-sanitizer: {report[1]}, {where}")
        return False

    def close(self) -> None:
        if self._sandbox:
            self._sandbox.close()
