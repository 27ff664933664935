"""A sandbox and the session that occupies it, either of which is replaced when it ends."""

from warpsmith.context.source import Problem
from warpsmith.evaluators.contender import Contender
from warpsmith.evaluators.device import Device
from warpsmith.evaluators.evaluation import Entry, Task
from warpsmith.evaluators.session import Session
from warpsmith.kernels.candidate import Candidate
from warpsmith.sandbox.sandbox import Child, Sandbox

KEPT_CANDIDATES = 8
KEPT_CHARACTERS = 32 << 20  # of one candidate's builds


class Seat:
    def __init__(self, device: Device, sandbox: Sandbox) -> None:
        self._device = device
        self._sandbox = sandbox
        self._session: Session | None = None
        self._starting: Child | None = None
        self._builds: dict[str, list[str]] = {}

    @property
    def is_taken(self) -> bool:
        return self._session is not None

    def wait_until_loaded(self) -> None:
        if not self._sandbox.alive:
            self.close()
            self._sandbox, self._starting = Sandbox(self._sandbox.policy), None
        self._sandbox.wait_until_loaded()

    def get_ready(self) -> None:
        """Starts the next session's process in the background."""
        self.vacate()
        self.wait_until_loaded()
        if not self._starting:
            self._starting = self._sandbox.spawn()
            self._starting.tell({"do": "start", "device": self._device.model_dump()})

    def contender(self, entry: Entry, task: Task, builds: str = "") -> Contender:
        problem = task.problem_for(entry.candidate)
        session = self.session(entry.candidate, task.timeout, problem, builds)
        return Contender(session, session.configs[0] if entry.config is None else entry.config)

    def session(
        self, candidate: Candidate, seconds: float, problem: Problem | None = None, builds: str = ""
    ) -> Session:
        """The candidate's session, which is kept if it already sits here."""
        self._keep(candidate, builds)
        session = self._session
        if session and session.alive and session.candidate.source == candidate.source:
            session.allow(seconds)
            session.take_builds([builds])
            return session
        self.vacate()
        self.wait_until_loaded()
        child, self._starting = self._starting or self._sandbox.spawn(), None
        self._session = session = Session(child, self._device, candidate)
        session.allow(seconds)
        session.take_builds([*self.builds_of(candidate), builds])
        session.load(problem)
        return session

    def keep_builds(self) -> None:
        """Spares the seated candidate's next process the compiling that this one did."""
        if self._session:
            self._keep(self._session.candidate, self._session.builds())

    def builds_of(self, candidate: Candidate) -> list[str]:
        """The newest first."""
        return self._builds.get(candidate.digest, [])

    def vacate(self) -> None:
        session, self._session = self._session, None
        if session:
            session.close()

    def close(self) -> None:
        self._sandbox.close()
        self.vacate()

    def _keep(self, candidate: Candidate, pack: str) -> None:
        packs = self._builds.pop(candidate.digest, [])
        if pack and pack not in packs and sum(map(len, packs)) < KEPT_CHARACTERS:
            packs = [pack, *packs]
        self._builds[candidate.digest] = packs
        self._builds = dict(list(self._builds.items())[-KEPT_CANDIDATES:])
