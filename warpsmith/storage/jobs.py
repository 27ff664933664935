"""The queue of jobs, as its users see it. `leases` has the runners' side."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from warpsmith.errors import Conflict, UnknownName
from warpsmith.storage.database import Database
from warpsmith.storage.events import add_event, announce
from warpsmith.storage.row import now
from warpsmith.storage.runners import runners_in, why_unserved
from warpsmith.storage.service_tables import JobRow, ScheduleRow, Submitted
from warpsmith.storage.tables import RunRow
from warpsmith.storage.work import LARGEST_NUMBER, Submission, Work
from warpsmith.value import Value

Ending = Literal["finished", "failed", "cancelled"]
JobStatus = Literal["queued", "running", Ending]
OPEN = ("queued", "running")


class Job(Value, frozen=True):
    id: int
    work: Work
    priority: int
    author: str
    schedule: str | None
    status: JobStatus
    reason: str
    """What it found, why it failed, or what it waits for."""
    is_unserved: bool
    """Whether it is queued, and no device can take it."""
    is_cancelling: bool
    runner: str | None
    tries: int
    runs: tuple[int, ...]
    created: datetime
    started: datetime | None
    ended: datetime | None


def add_job(database: Database, submission: Submission, author: str) -> Job:
    with database.transaction() as session:
        row = JobRow(device=submission.device or "", **columns_of(submission, author))
        session.add(row)
        return jobs_from(session, [row])[0]


def find_job(database: Database, number: int) -> Job:
    with database.reading() as session:
        return jobs_from(session, [_row(session, number, lock=False)])[0]


def list_jobs(
    database: Database,
    status: JobStatus | None = None,
    schedule: str | None = None,
    before: int | None = None,
    limit: int = 50,
) -> list[Job]:
    """The newest first. `before` is the last id of the previous page."""
    query = select(JobRow).order_by(JobRow.id.desc()).limit(limit)
    if status:
        query = query.where(JobRow.status == status)
    if schedule is not None:
        named = select(ScheduleRow.id).filter_by(name=schedule).scalar_subquery()
        query = query.where(JobRow.schedule_id == named)
    if before is not None:
        query = query.where(JobRow.id < before)
    with database.reading() as session:
        return jobs_from(session, session.scalars(query).all())


def count_jobs(database: Database, statuses: Sequence[str] = OPEN) -> dict[str, int]:
    query = select(JobRow.status, func.count()).where(JobRow.status.in_(statuses))
    with database.reading() as session:
        found = session.execute(query.group_by(JobRow.status))
        return dict.fromkeys(statuses, 0) | dict(found.all())


def files_of(database: Database, number: int) -> dict[str, str]:
    with database.reading() as session:
        return _row(session, number, lock=False).files


def cancel_job(database: Database, number: int, author: str) -> Job:
    """A running one ends once its runner has stopped it."""
    with database.transaction() as session:
        row = _row(session, number, lock=True)
        if row.status not in OPEN:
            raise Conflict(f"Job {number} is {row.status} already, so there is nothing to cancel.")
        row.reason = f"Cancelled by {author}."
        if row.status == "queued":
            end(session, row, "cancelled", row.reason)
        else:
            row.is_cancelling = True
        return jobs_from(session, [row])[0]


def retry_job(database: Database, number: int, author: str) -> Job:
    """A job ends only once, so this is a new one. It resumes what the other left unfinished."""
    with database.transaction() as session:
        if (schedule := _row(session, number, lock=False).schedule) is not None:
            session.refresh(schedule, with_for_update=True)
        old = _row(session, number, lock=True)
        if old.status in OPEN:
            raise Conflict(f"Job {number} is still {old.status}. Wait for it, or cancel it first.")
        if schedule:
            require_idle(session, schedule)
        new = queue_copy(session, old, author, schedule)
        add_event(session, old.id, f"Retried as job {new.id}.")
        add_event(session, new.id, f"A retry of job {old.id}.")
        statuses = set(session.scalars(select(RunRow.status).filter_by(job_id=old.id)))
        if statuses - {"finished", "invalid"}:
            session.execute(update(RunRow).filter_by(job_id=old.id).values(job_id=new.id))
            new.device = old.device
        return jobs_from(session, [new])[0]


def columns_of(submission: Submission, author: str) -> dict[str, object]:
    given = submission.model_dump(include={"files", "priority", "webhook"})
    return {**given, "work": submission.work.model_dump(mode="json"), "author": author}


def queue_copy(
    session: Session, source: Submitted, author: str, schedule: ScheduleRow | None
) -> JobRow:
    same = {name: getattr(source, name) for name in ("work", "files", "priority", "webhook")}
    row = JobRow(**same, author=author, schedule=schedule, device=source.work["device"] or "")
    session.add(row)
    session.flush()
    return row


def open_job_of(session: Session, schedule: ScheduleRow) -> int | None:
    """The schedule's row must be locked for the answer to hold."""
    query = select(JobRow.id).where(JobRow.schedule_id == schedule.id, JobRow.status.in_(OPEN))
    return session.scalar(query.limit(1))


def require_idle(session: Session, schedule: ScheduleRow) -> None:
    if number := open_job_of(session, schedule):
        raise Conflict(
            f"Job {number} of the schedule {schedule.name} has not ended, and a schedule's jobs "
            "never overlap. Wait for it, or cancel it."
        )


def end(session: Session, row: JobRow, status: Ending, reason: str) -> None:
    """The row must be locked, and open."""
    row.status, row.reason, row.ended = status, reason, now()
    row.until, row.is_cancelling = None, False
    free_runs(session, row)
    if status == "failed":
        text = f"Job {row.id}, for {row.work['target']}, failed. {reason}"
        announce(session, row.id, "failure", text, reason=reason)
    else:
        add_event(session, row.id, reason)


def free_runs(session: Session, row: JobRow) -> None:
    """Their owner may be on another machine, where nobody can tell whether it lives."""
    going = update(RunRow).where(RunRow.job_id == row.id, RunRow.status.in_(OPEN))
    session.execute(going.values(status="interrupted", ended=now()))


def jobs_from(session: Session, rows: Sequence[JobRow]) -> list[Job]:
    session.flush()
    query = select(RunRow.job_id, RunRow.id).where(RunRow.job_id.in_([row.id for row in rows]))
    runs, runners, jobs = session.execute(query.order_by(RunRow.id)).all(), runners_in(session), []
    for row in rows:
        unserved = why_unserved(runners, row.device or None) if row.status == "queued" else ""
        derived = {
            "schedule": row.schedule and row.schedule.name,
            "reason": unserved or row.reason,
            "is_unserved": bool(unserved),
            "runs": [run for job, run in runs if job == row.id],
        }
        stored = {name: getattr(row, name) for name in Job.model_fields.keys() - derived.keys()}
        jobs.append(Job.model_validate(stored | derived))
    return jobs


def _row(session: Session, number: int, lock: bool) -> JobRow:
    if 0 < number <= LARGEST_NUMBER:
        row = session.get(JobRow, number, with_for_update=lock or None, populate_existing=True)
        if row:
            return row
    raise UnknownName(f"There is no job {number}. `warpsmith jobs list` shows them.")
