"""Takes jobs from the queue, and keeps each one's process and lease together."""

import logging
import math
import os
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from warpsmith.errors import LeaseLost, StorageFailed, UnknownName, WorkerFailed
from warpsmith.service.child import Child
from warpsmith.service.lookout import Lookout
from warpsmith.storage.database import Database
from warpsmith.storage.jobs import find_job
from warpsmith.storage.leases import LEASE_SECONDS, Lease, claim, put_back, recover_expired, renew
from warpsmith.storage.runners import Runner, report_alive, report_gone
from warpsmith.storage.schedules import queue_due

RENEW_SECONDS = 2  # which is also how long a cancellation takes to be noticed
STOP_SECONDS = 20  # for a job to store what it has, before it is killed
REST_SECONDS = 30  # after a failed fork, so that another runner gets the job
SAFE_SHARE = 0.9  # of a lease; a job's process is dead before another runner may take the job
_log = logging.getLogger(__name__)


def perform(lease: Lease) -> None:
    from warpsmith.service.job import perform  # in the child, since it loads torch

    perform(lease)


@dataclass
class _Going:
    child: Child
    kill_at: float = math.inf
    ending: str | None = None

    def stop(self) -> None:
        if self.kill_at == math.inf:
            self.kill_at = time.monotonic() + STOP_SECONDS
            self.child.interrupt()


class JobRunner:
    """Any step may fail with the database, and is then taken again at the next tick."""

    def __init__(
        self,
        database: Database,
        slots: int,
        lease_seconds: float = LEASE_SECONDS,
        perform: Callable[[Lease], None] = perform,
    ) -> None:
        self._database, self._slots = database, slots
        self._lease_seconds, self._perform = lease_seconds, perform
        # Each start of a container has the same host and process number.
        self._name = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}"
        self._lookout = Lookout()
        self._going: dict[Lease, _Going] = {}
        self._renewed = self._rests_until = -math.inf

    def tick(self) -> None:
        if self._renewed > -math.inf:  # its first child takes a while, so first say that it lives
            self._lookout.update()
        offers, problem = self._lookout.offers, self._lookout.problem
        runner = Runner(name=self._name, slots=self._slots, offers=offers, problem=problem)
        self._clear_ended()
        if time.monotonic() - self._renewed >= min(RENEW_SECONDS, self._lease_seconds / 4):
            self._renew()
            report_alive(self._database, runner, self._lease_seconds)
            for job in recover_expired(self._database):
                _log.warning("A job's lease ran out", extra={"job": job})
            for job in queue_due(self._database):
                _log.info("A schedule queued a job", extra={"job": job})
        while len(self._going) < self._slots and time.monotonic() > self._rests_until:
            if not self._start(runner):
                break

    def close(self) -> None:
        """Its jobs go back into the queue, with what they have found."""
        try:
            for going in self._going.values():
                going.stop()
            deadline = time.monotonic() + STOP_SECONDS + RENEW_SECONDS
            while self._going and time.monotonic() < deadline:
                time.sleep(0.2)
                with suppress(StorageFailed):
                    self._clear_ended()
                    self._renew()
            report_gone(self._database, self._name)
        finally:
            self._lookout.close()
            for going in self._going.values():
                going.ending = going.ending or going.child.close()

    def _start(self, runner: Runner) -> bool:
        until = self._safe_until()
        if lease := claim(self._database, runner, self._lease_seconds):
            try:
                child = Child(partial(self._perform, lease), until, {"job": lease.job})
            except WorkerFailed as error:
                self._rests_until = time.monotonic() + REST_SECONDS
                put_back(self._database, lease, str(error), is_failure=False)
                raise
            self._going[lease] = _Going(child)
            _log.info("A job started", extra={"job": lease.job, "try": lease.number})
        return lease is not None

    def _renew(self) -> None:
        self._renewed = time.monotonic()
        for lease, going in self._going.items():
            until = self._safe_until()
            try:
                if not renew(self._database, lease):
                    going.stop()
                going.child.extend(until)
            except LeaseLost:
                going.kill_at = -math.inf

    def _clear_ended(self) -> None:
        for going in self._going.values():
            if not going.ending and (time.monotonic() > going.kill_at or not going.child.is_alive):
                going.ending = going.child.close()
        for lease, going in list(self._going.items()):
            if going.ending:
                was_stopped = going.kill_at < math.inf
                reason = "The service stopped." if was_stopped else going.ending
                put_back(self._database, lease, reason, is_failure=not was_stopped)
                del self._going[lease]
                with suppress(UnknownName):  # it may have been pruned
                    job = find_job(self._database, lease.job)
                    details = {"job": job.id, "status": job.status, "reason": job.reason}
                    _log.info("A job's process ended", extra=details)

    def _safe_until(self) -> float:
        return time.monotonic() + SAFE_SHARE * self._lease_seconds
