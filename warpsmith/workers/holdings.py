"""The devices that a pool holds. A thread of its own takes more, and gives them back."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from warpsmith.errors import WarpsmithError, WorkerFailed
from warpsmith.evaluators.device import Device
from warpsmith.workers import actors
from warpsmith.workers.building import Building
from warpsmith.workers.group import likeness
from warpsmith.workers.hold import Hold
from warpsmith.workers.tenure import Tenure

TICK_SECONDS = 1.0
PAUSE_SECONDS = 5  # a search comes back within this, unless it waits for a model
KEEP_SECONDS, KEEP_LAST_SECONDS = 60, 600  # idle and wanted by no other run; the last stays warm
VACANCY_SECONDS = 300  # time for a node to restart
MOST_FAILED_STARTS = 3


class User(Protocol):
    def wants(self) -> int: ...

    def wake(self, failure: Exception | None = None) -> None:
        """Must not block."""


class Holdings:
    def __init__(self, tenure: Tenure) -> None:
        self.building = Building()
        self.start_seconds = 0.0
        """How long the latest worker took to load."""
        self._tenure = tenure
        self._lock = threading.Lock()
        self._holds: list[Hold] = []  # the eldest first, which has the baseline warm
        self._users: tuple[User, ...] = ()
        self._likeness = ""
        self._failed_starts: Counter[str] = Counter()
        self._trouble: WarpsmithError | None = None
        self._hopeful_at = time.monotonic()
        self._is_closed = False
        self._due = threading.Event()
        self._keeper = threading.Thread(target=self._keep, daemon=True)
        self._keeper.start()

    @contextmanager
    def used_by(self, user: User) -> Iterator[None]:
        with self._lock:
            self._users += (user,)
            if not self._holds:
                self._due.set()
        try:
            yield
        finally:
            with self._lock:
                self._users = tuple(each for each in self._users if each is not user)

    def take(self, shunned: str = "") -> Hold | None:
        """An idle device. One on the `shunned` node only if the pool holds none elsewhere."""
        with self._lock:
            holds = self._holds
            if shunned:
                holds = [h for h in holds if h.node not in ("", shunned) and h.stays] or holds
            hold = next((hold for hold in holds if hold.is_idle and hold.stays), None)
            if hold:
                hold.is_busy = True
            return hold

    def check_the_idle(self) -> None:
        """They may have died with another, which a request must not be blamed for."""
        with self._lock:
            for hold in self._holds:
                if hold.is_idle:
                    hold.ping()

    def close(self) -> None:
        self._is_closed = True
        self._due.set()
        self._keeper.join()
        builders = self.building.close()
        if self._tenure.is_shared:  # an embedded Ray is killed as a whole
            with suppress(WorkerFailed):
                self._tenure.end()
                idle = [hold.actor for hold in self._holds if hold.is_idle]
                actors.dismiss([*builders, *(h.actor for h in self._holds)], [*builders, *idle])

    def _changed(self, hold: Hold) -> None:
        if not (hold.is_ready and hold.stays):
            self._due.set()
        for user in self._users:
            user.wake()

    def _keep(self) -> None:
        while not self._is_closed:
            self._due.clear()
            failure = None
            try:
                self._adjust()
            except Exception as error:  # it is raised in the thread that waits for a device
                is_ours = isinstance(error, WarpsmithError)
                failure = error if is_ours else actors.failure("Ray failed", error)
                self._failed_starts.clear()
                self._hopeful_at = time.monotonic()
            for user in self._users:
                user.wake(failure)
            self._due.wait(TICK_SECONDS)

    def _adjust(self) -> None:
        live = self._tenure.devices()
        self._let_go([hold for hold in self._holds if not self._is_sound(hold, live)])
        usable = {
            n: count for n, count in live.items() if self._failed_starts[n] < MOST_FAILED_STARTS
        }
        held = [hold for hold in self._holds if hold.node]
        now, wants = time.monotonic(), sum(user.wants() for user in self._users)
        wants = max(wants, sum(hold.used > now - PAUSE_SECONDS for hold in held))
        nodes = [hold.node for hold in held]
        grant = self._tenure.grant(nodes, wants if usable else 0, sum(usable.values()))
        self._shrink(held, grant.devices)
        self._grow(min(wants, grant.devices) - len(held), frozenset(usable))
        self.building.follow(set(nodes), usable, ahead=self._tenure.group.type == "cuda")
        if held or not self._users or (usable and grant.others_hold):
            self._hopeful_at = now
        elif self._trouble and (
            (live and not usable) or self._failed_starts[""] >= MOST_FAILED_STARTS
        ):
            raise self._trouble
        elif now > self._hopeful_at + VACANCY_SECONDS:
            why = "other programs hold them all" if usable else "its nodes are gone"
            raise WorkerFailed(
                f"No {self._tenure.group.kind} came free in {VACANCY_SECONDS:g} s, because {why}. "
                "Check `ray status`, and resume the run."
            )

    def _is_sound(self, hold: Hold, live: dict[str, int]) -> bool:
        """Accepts a worker that has loaded, or counts its failure against its node."""
        if hold.is_ready or not hold.loaded.done():
            return not hold.is_lost and (not hold.node or hold.node in live)
        if error := hold.loaded.exception():
            self._trouble = actors.failure("A worker did not start", error)
            self._failed_starts[hold.node] += 1
            return False
        found = hold.loaded.result()
        if refusal := self._refusal(found) if isinstance(found, Device) else found:
            self._trouble, self._failed_starts[hold.node] = refusal, MOST_FAILED_STARTS
            return False
        self.start_seconds, hold.is_ready = hold.start_seconds, True
        self._failed_starts[hold.node] = self._failed_starts[""] = 0
        return True

    def _refusal(self, device: Device) -> WarpsmithError | None:
        found = likeness(device.kind, device.versions)
        if device.kind == self._tenure.group.kind and self._likeness in ("", found):
            self._likeness = found
            return None
        return WorkerFailed(
            f"A node has changed to {found}, from {self._likeness or self._tenure.group.kind}. "
            "Restart Ray on it."
        )

    def _shrink(self, held: list[Hold], share: int) -> None:
        """The idle leave first, and of those the youngest. A busy one ends its request."""
        now = time.monotonic()
        with self._lock:
            for place, hold in enumerate(sorted(held, key=lambda h: h.used < now - PAUSE_SECONDS)):
                keep = KEEP_SECONDS if place else KEEP_LAST_SECONDS
                is_stale = hold.is_idle and now > hold.idle_since + keep and self._tenure.is_shared
                hold.is_leaving = place >= share or (is_stale and not (self._users and not place))
            leaving = [hold for hold in held if hold.is_leaving and not hold.is_busy]
        self._let_go(leaving)

    def _grow(self, missing: int, nodes: frozenset[str]) -> None:
        """Ray keeps each waiting until one of the nodes has a free device."""
        waiting = [hold for hold in self._holds if not hold.node]
        kept = [hold for hold in waiting if hold.asked_of == nodes][: max(missing, 0)]
        self._let_go([hold for hold in waiting if hold not in kept])
        for _ in range(missing - len(kept)):
            hold = Hold(self._tenure.group, nodes, self._changed)
            with self._lock:
                self._holds.append(hold)

    def _let_go(self, holds: list[Hold]) -> None:
        with self._lock:
            self._holds = [hold for hold in self._holds if hold not in holds]
        actors.dismiss([hold.actor for hold in holds], [h.actor for h in holds if h.is_idle])
