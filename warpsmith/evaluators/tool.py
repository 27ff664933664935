"""One of NVIDIA's tools in a sandbox of its own, with a runner under it."""

import re
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from warpsmith.errors import InfraError, NoSandbox
from warpsmith.evaluators.device import Device
from warpsmith.evaluators.evaluation import Entry, Failure, Task
from warpsmith.evaluators.session import Session
from warpsmith.evaluators.tooled import COMMAND_VARIABLE
from warpsmith.kernels.candidate import Candidate
from warpsmith.sandbox.policy import Policy
from warpsmith.sandbox.sandbox import Child, Sandbox

START_SECONDS = 45
FRESH_SECONDS = 30  # half of what compute-sanitizer waits by default
SLOWDOWN = 4  # of the time limit; most of a candidate's time is not in its kernels
COMPLAINT = re.compile(r"(?:==ERROR==|=== Error:) *([ -~]{1,160})")


@dataclass(frozen=True)
class Outcome:
    failure: Failure | None
    output: str
    """The end of what the tool printed. A process that died has left it in `failure`."""


class Tool:
    def __init__(self, device: Device, policy: Policy, command: Sequence[str]) -> None:
        self.obstacle = ""
        """Why this machine cannot run it. Once this is set, nothing more is started."""
        self._device = device
        self._policy = replace(
            policy,
            module="warpsmith.evaluators.tooled",
            environment={**policy.environment, COMMAND_VARIABLE: shlex.join(command)},
        )
        self._sandbox: Sandbox | None = None
        self._ready: Child | None = None
        self._ready_since = 0.0

    def get_ready(self) -> None:
        """Starts a process that imports torch in the background."""
        if not (self.obstacle or self._ready):
            try:
                self._sandbox = self._sandbox or Sandbox(self._policy)
                self._ready, self._ready_since = self._sandbox.spawn(), time.monotonic()
            except NoSandbox as error:
                self.obstacle = str(error)

    def run(
        self, task: Task, entry: Entry, builds: Sequence[str], work: Callable[[Session], object]
    ) -> Outcome | None:
        """Loads the candidate and does the work. Gives nothing if there is an obstacle."""
        if not (started := self._start(entry.candidate)):
            return None
        child, session = started
        with closing(session):
            try:
                session.allow(SLOWDOWN * task.timeout)
                session.take_builds(builds)
                session.load(task.problem_for(entry.candidate))
                work(session)
            except Failure as failure:
                return Outcome(failure, child.finish())
            return Outcome(None, child.finish())

    def close(self) -> None:
        if self._sandbox:
            self._sandbox.close()

    def _start(self, candidate: Candidate) -> tuple[Child, Session] | None:
        """Only a new process that fails is an obstacle. One that has waited may have gone stale."""
        has_waited = self._ready and time.monotonic() - self._ready_since >= FRESH_SECONDS
        self.get_ready()
        child, self._ready = self._ready, None
        if child is None:
            return None
        try:
            return child, Session(child, self._device, candidate, START_SECONDS)
        except InfraError as error:
            child.close()
            if has_waited:
                return self._start(candidate)
            self.obstacle = "it does not start in this sandbox"  # as under gVisor
            if complaints := COMPLAINT.findall(str(error)):
                self.obstacle += f" ({complaints[0]})"
            return None
