"""The notices that wait for a webhook. Each is sent until it is taken, or given up."""

from datetime import timedelta

from sqlalchemy import select, update

from warpsmith.storage.database import Database, clock
from warpsmith.storage.events import add_event
from warpsmith.storage.row import Document
from warpsmith.storage.service_tables import JobRow, NoticeRow
from warpsmith.value import Value

MOST_TRIES = 10  # over about four hours
FIRST_PAUSE_SECONDS = 30  # longer than a try takes, so that two services do not send one notice


class Notice(Value, frozen=True):
    id: int
    job: int
    url: str
    body: Document
    is_last_try: bool


def take_notice(database: Database) -> Notice | None:
    """It falls due again after a pause, unless it is settled."""
    with database.transaction() as session:
        now = clock(session)
        query = select(NoticeRow).where(NoticeRow.due <= now).order_by(NoticeRow.id).limit(1)
        if (row := session.scalar(query.with_for_update(skip_locked=True))) is None:
            return None
        row.due = now + timedelta(seconds=FIRST_PAUSE_SECONDS << min(row.tries, MOST_TRIES))
        row.tries += 1
        return Notice(
            id=row.id,
            job=row.job_id,
            url=row.job.webhook or "",
            body={"id": row.id, "time": row.created.isoformat(), **row.body},
            is_last_try=row.tries >= MOST_TRIES,
        )


def settle(database: Database, notice: Notice, failure: str = "") -> None:
    with database.transaction() as session:
        job = session.get(JobRow, notice.job, with_for_update=True)
        if job and failure:
            ending = "It was given up" if notice.is_last_try else "It will be sent again"
            add_event(session, notice.job, f"The webhook took no notice: {failure}. {ending}.")
        if notice.is_last_try or not failure:
            session.execute(update(NoticeRow).filter_by(id=notice.id).values(due=None))
