"""Runs a winner under compute-sanitizer, which sees the stray reads that change no result."""

import re
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from warpsmith.errors import InfraError, NoSandbox
from warpsmith.evaluators.device import Device
from warpsmith.evaluators.evaluation import Entry, Failure, Verdict
from warpsmith.evaluators.exam import Exam
from warpsmith.evaluators.sandboxing import kernel_policy, optional_nvcc
from warpsmith.evaluators.session import Session
from warpsmith.sandbox.sandbox import Child, Sandbox

START_SECONDS = 45
SLOWDOWN = 4  # of the time limit; most of a candidate's time is not in its kernels
_REPORT = re.compile(r"=+ (Invalid __\w+__ .*)((?:\n=+ {3,}.*){0,4})")


class Sanitizer:
    def __init__(self, device: Device) -> None:
        self._device = device
        nvcc = optional_nvcc() if device.type == "cuda" else None
        self._obstacle = ""
        if not (nvcc and Path(nvcc).with_name("compute-sanitizer").exists()):
            self._obstacle = "it is not installed beside nvcc"
        self._sandbox: Sandbox | None = None
        self._ready: Child | None = None

    def get_ready(self) -> None:
        """Starts a process that imports torch in the background."""
        if not (self._obstacle or self._ready):
            policy = replace(kernel_policy("cuda"), module="warpsmith.evaluators.sanitized")
            try:
                self._sandbox = self._sandbox or Sandbox(policy)
                self._ready = self._sandbox.spawn()
            except NoSandbox as error:
                self._obstacle = str(error)

    def check(self, exam: Exam, entry: Entry, builds: str) -> str:
        """What kept it from running to the end, if anything. Raises Failure if it finds a fault."""
        self.get_ready()
        child, self._ready = self._ready, None
        if child is None:
            return self._obstacle
        try:
            session = Session(child, self._device, entry.candidate, START_SECONDS)
        except InfraError:
            child.close()
            self._obstacle = "it does not start in this sandbox"  # as under gVisor
            return self._obstacle
        with closing(session):
            obstacle = _obstacle_to_running(session, exam, entry, builds)
            # A process that has ended has left its output in the reason.
            report = _REPORT.search(f"{obstacle}\n{child.finish()}")
        if report:
            where = (line.strip("= ") for line in report[2].strip().splitlines())
            raise Failure(Verdict.INCORRECT, f"compute-sanitizer: {', '.join([report[1], *where])}")
        return obstacle

    def close(self) -> None:
        if self._sandbox:
            self._sandbox.close()


def _obstacle_to_running(session: Session, exam: Exam, entry: Entry, builds: str) -> str:
    """A crash that comes with no report may be the sanitizer's doing, and is no verdict."""
    try:
        session.allow(SLOWDOWN * exam.task.timeout)
        session.take_builds(builds)
        session.load(exam.task.problem_for(entry.candidate))
        for case in exam.typical_cases():
            session.verify(case, entry.config or {})
    except Failure as failure:
        if failure.verdict == Verdict.INCORRECT:  # its other timing can bring out a race
            raise failure.during("Under compute-sanitizer") from None
        return failure.reason
    return ""
