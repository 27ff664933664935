"""A job's log, and the notices that wait for its webhook."""

from datetime import datetime
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from warpsmith.storage.database import Database
from warpsmith.storage.row import now
from warpsmith.storage.service_tables import EventRow, JobRow, NoticeRow
from warpsmith.value import Value

LONGEST_EVENT = 4000  # characters; an evaluation keeps its whole reason


class Event(Value, frozen=True):
    id: int
    created: datetime
    text: str


def add_event(session: Session, job: int, text: str) -> None:
    """The job's row must be locked, so that events are committed in the order of their ids."""
    session.add(EventRow(job_id=job, text=text[:LONGEST_EVENT]))


def events_of(database: Database, job: int, after: int = 0, limit: int = 500) -> list[Event]:
    """The first ones after that id."""
    query = select(EventRow).where(EventRow.job_id == job, EventRow.id > after)
    with database.reading() as session:
        rows = session.scalars(query.order_by(EventRow.id).limit(limit))
        return [Event.model_validate(row, from_attributes=True) for row in rows]


def last_events(database: Database, job: int, limit: int) -> list[Event]:
    """The newest comes last."""
    query = select(EventRow).filter_by(job_id=job).order_by(EventRow.id.desc()).limit(limit)
    with database.reading() as session:
        rows = session.scalars(query).all()
        return [Event.model_validate(row, from_attributes=True) for row in reversed(rows)]


def announce(
    session: Session,
    job: int | None,
    event: Literal["release", "approval", "failure"],
    text: str,
    **details: object,
) -> None:
    """In the transaction of what has happened, so that no crash comes between the two."""
    if job is None:
        return
    row = session.get_one(JobRow, job, with_for_update=True)
    add_event(session, job, text)
    if row.webhook:
        origin = {"job": job, "schedule": row.schedule and row.schedule.name}
        body = {"event": event, "text": text, **origin, **details}
        session.add(NoticeRow(job_id=job, body=body, due=now()))
