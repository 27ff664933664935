"""The queue as runners see it. A job runs under a lease, and only its holder may write for it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from sqlalchemy import Engine, event, or_, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from warpsmith.errors import LeaseLost
from warpsmith.storage.database import Database, clock
from warpsmith.storage.events import add_event
from warpsmith.storage.jobs import Ending, end, free_runs
from warpsmith.storage.runners import Runner
from warpsmith.storage.service_tables import JobRow
from warpsmith.storage.tables import RunRow
from warpsmith.value import Value

LEASE_SECONDS = 60  # outlasts a database's restart, and is what a dead runner's jobs wait
MOST_FAILURES = 5  # so that a job which kills its machine does not go on to kill them all
FIRST_PAUSE_SECONDS = 2  # after a failure; it doubles with each
RECONNECT_SECONDS = 0.5


class Lease(Value, frozen=True):
    job: int
    number: int
    seconds: float


def claim(database: Database, runner: Runner, seconds: float = LEASE_SECONDS) -> Lease | None:
    """The first job that the runner has a device for. One that it has none for blocks no other."""
    queued = select(JobRow).filter_by(status="queued")
    with database.transaction() as session:
        now = clock(session)
        asked = session.scalars(queued.with_only_columns(JobRow.device).distinct())
        query = queued.where(
            JobRow.device.in_([device for device in asked if runner.serves(device or None)]),
            or_(JobRow.until.is_(None), JobRow.until <= now),
        )
        query = query.order_by(JobRow.priority.desc(), JobRow.id).limit(1)
        if (row := session.scalar(query.with_for_update(skip_locked=True))) is None:
            return None
        row.status, row.reason, row.runner = "running", "", runner.name
        row.tries, row.until = row.tries + 1, now + timedelta(seconds=seconds)
        add_event(session, row.id, f"{'Resumed' if row.started else 'Started'} by {runner.name}.")
        row.started = row.started or now
        return Lease(job=row.id, number=row.tries, seconds=seconds)


def renew(database: Database, lease: Lease) -> bool:
    """Whether the job is to go on, which it is not once it was cancelled."""
    with database.transaction() as session:
        row = _held(session, lease)
        row.until = clock(session) + timedelta(seconds=lease.seconds)
        return not row.is_cancelling


def finish(database: Database, lease: Lease, status: Ending, reason: str) -> None:
    with database.transaction() as session:
        end(session, _held(session, lease), status, reason)


def put_back(database: Database, lease: Lease, reason: str, is_failure: bool) -> None:
    """Does nothing if the lease is over."""
    with suppress(LeaseLost), database.transaction() as session:
        _put_back(session, _held(session, lease), reason, is_failure)


def recover_expired(database: Database) -> list[int]:
    with database.transaction() as session:
        query = select(JobRow).where(JobRow.status == "running", JobRow.until < clock(session))
        rows = session.scalars(query.with_for_update(skip_locked=True)).all()
        for row in rows:
            _put_back(session, row, f"Its runner, {row.runner}, fell silent.", is_failure=True)
        return [row.id for row in rows]


class LeasedDatabase(Database):
    """For a job's process. The runs that it adds are the job's.

    A process that was thought dead, and wakes up, can write nothing. One whose database is
    restarting waits for it, rather than lose an evaluation.
    """

    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        super().__init__()

    @contextmanager
    def transaction(self) -> Iterator[Session]:
        with super().transaction() as session:
            job = _held(session, self.lease)
            event.listen(session, "transient_to_pending", lambda _, row: _adopt(job, row))
            yield session

    def log(self, text: str) -> None:
        with self.transaction() as session:
            add_event(session, self.lease.job, text)

    @contextmanager
    def _session(self, engine: Engine) -> Iterator[Session]:
        deadline = time.monotonic() + self.lease.seconds
        while not self.is_sqlite and time.monotonic() < deadline:
            with suppress(DBAPIError):
                engine.connect().close()
                break
            time.sleep(RECONNECT_SECONDS)
        with super()._session(engine) as session:
            yield session


def _adopt(job: JobRow, row: object) -> None:
    if isinstance(row, RunRow):
        row.job_id, job.device = job.id, row.device["kind"]  # it can be resumed on no other


def _held(session: Session, lease: Lease) -> JobRow:
    row = session.get(JobRow, lease.job, with_for_update=True)
    if row is None or (row.status, row.tries) != ("running", lease.number):
        raise LeaseLost(f"Job {lease.job} has ended, or goes on elsewhere.")
    return row


def _put_back(session: Session, row: JobRow, reason: str, is_failure: bool) -> None:
    now = clock(session)  # between two changes of the row, it could deadlock with its schedule
    row.failures += is_failure
    if row.is_cancelling:
        end(session, row, "cancelled", row.reason)
    elif row.failures >= MOST_FAILURES:
        end(session, row, "failed", f"It was tried {MOST_FAILURES} times. {reason}")
    else:
        pause = timedelta(seconds=FIRST_PAUSE_SECONDS << (row.failures - 1) if is_failure else 0)
        row.status, row.runner, row.until = "queued", None, now + pause
        row.reason = f"It will be resumed. {reason}"
        free_runs(session, row)
        add_event(session, row.id, row.reason)
