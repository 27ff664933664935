"""The rules that queue a job again and again."""

import logging
from datetime import datetime
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, model_validator
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from warpsmith.errors import BadInput, Conflict, UnknownName, suggestion
from warpsmith.storage.cron import next_time
from warpsmith.storage.database import Database, clock, take_turns
from warpsmith.storage.jobs import Job, columns_of, jobs_from, open_job_of, queue_copy, require_idle
from warpsmith.storage.row import now
from warpsmith.storage.service_tables import JobRow, ScheduleRow
from warpsmith.storage.work import Line, Submission, Work
from warpsmith.value import Value

LONGEST_NAME = 100
_log = logging.getLogger(__name__)


def _name(text: str) -> str:
    """It is part of a URL's path."""
    if len(text) > LONGEST_NAME or not text[0].isalnum() or set(text) & set("/\\"):
        raise ValueError(
            f"It must start with a letter or a digit, and have up to {LONGEST_NAME} characters "
            "and no slash"
        )
    return text


class NewSchedule(Submission, frozen=True):
    name: Annotated[Line, AfterValidator(_name)]
    cron: Line
    """Minute, hour, day of the month, month and day of the week."""
    zone: Line = "UTC"

    @model_validator(mode="after")
    def _check_times(self) -> Self:
        try:
            next_time(self.cron, self.zone, now())
        except BadInput as error:
            raise ValueError(str(error)) from None
        return self


class Schedule(Value, frozen=True):
    name: str
    cron: str
    zone: str
    work: Work
    priority: int
    webhook_host: str | None
    """The rest of a webhook's URL is often its secret."""
    author: str
    created: datetime
    due: datetime | None
    """None while it is paused."""
    skipped: datetime | None
    """The last time that came while its job was still going."""
    last_job: Job | None


def add_schedule(
    database: Database, new: NewSchedule, author: str, replace: bool = False
) -> Schedule:
    """One that is replaced keeps its jobs, and stays paused if it was."""
    with database.transaction() as session:
        take_turns(session, f"schedule {new.name}")
        row = session.scalar(select(ScheduleRow).filter_by(name=new.name).with_for_update())
        if row and not replace:
            raise Conflict(f"There is a schedule {new.name} already. Replace it, or rename this.")
        is_paused = row is not None and row.due is None
        row = row or ScheduleRow(name=new.name)
        for name, value in columns_of(new, author).items():
            setattr(row, name, value)
        row.cron, row.zone = " ".join(new.cron.split()), new.zone
        row.due = None if is_paused else next_time(row.cron, row.zone, clock(session))
        session.add(row)
        return _schedule(session, row)


def list_schedules(database: Database) -> list[Schedule]:
    with database.reading() as session:
        rows = session.scalars(select(ScheduleRow).order_by(ScheduleRow.name)).all()
        return [_schedule(session, row) for row in rows]


def find_schedule(database: Database, name: str) -> Schedule:
    with database.reading() as session:
        return _schedule(session, _row(session, name, lock=False))


def set_paused(database: Database, name: str, is_paused: bool) -> Schedule:
    """The times that pass during a pause are not caught up."""
    with database.transaction() as session:
        row = _row(session, name)
        row.due = None if is_paused else row.due or next_time(row.cron, row.zone, clock(session))
        return _schedule(session, row)


def remove_schedule(database: Database, name: str) -> None:
    """Its jobs stay, and one that is going goes on."""
    with database.transaction() as session:
        row = _row(session, name)
        session.execute(update(JobRow).filter_by(schedule_id=row.id).values(schedule_id=None))
        session.delete(row)


def run_now(database: Database, name: str, author: str) -> Job:
    with database.transaction() as session:
        row = _row(session, name)
        require_idle(session, row)
        return jobs_from(session, [queue_copy(session, row, author, row)])[0]


def queue_due(database: Database, time: datetime | None = None) -> list[int]:
    """One job for each schedule that is due, however many of its times have passed."""
    queued = []
    with database.transaction() as session:
        time = time or clock(session)
        query = select(ScheduleRow).where(ScheduleRow.due <= time).order_by(ScheduleRow.due)
        for row in session.scalars(query.with_for_update(skip_locked=True)).all():
            if open_job_of(session, row):
                row.skipped = row.due
            else:
                queued.append(queue_copy(session, row, row.author, row).id)
            try:
                row.due = next_time(row.cron, row.zone, time)
            except BadInput as error:  # this machine may know fewer zones
                _log.error("A schedule was paused. %s", error, extra={"schedule": row.name})
                row.due = None
    return queued


def _row(session: Session, name: str, lock: bool = True) -> ScheduleRow:
    query = select(ScheduleRow).filter_by(name=name)
    if row := session.scalar(query.with_for_update() if lock else query):
        return row
    hint = suggestion(name, session.scalars(select(ScheduleRow.name)))
    raise UnknownName(
        f"There is no schedule {name!r}.{hint} `warpsmith schedules list` shows them."
    )


def _schedule(session: Session, row: ScheduleRow) -> Schedule:
    session.flush()
    last = select(JobRow).filter_by(schedule_id=row.id).order_by(JobRow.id.desc()).limit(1)
    jobs = jobs_from(session, session.scalars(last).all())
    derived = {
        "webhook_host": row.webhook and urlsplit(row.webhook).hostname,
        "last_job": jobs[0] if jobs else None,
    }
    stored = {name: getattr(row, name) for name in Schedule.model_fields.keys() - derived.keys()}
    return Schedule.model_validate(stored | derived)
