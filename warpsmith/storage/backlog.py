"""What waits, and for how long. Its cost follows the queue's length, and not the history's."""

from sqlalchemy import func, select

from warpsmith.storage.database import Database, clock
from warpsmith.storage.runners import Runner, runners_in, why_unserved
from warpsmith.storage.service_tables import JobRow, NoticeRow, ScheduleRow
from warpsmith.value import Value


class Backlog(Value, frozen=True):
    runners: tuple[Runner, ...]
    unserved: int
    """The queued jobs that no device can take."""
    oldest_seconds: float
    """The age of the oldest queued job."""
    notices: int
    """Those that wait for their webhook."""
    is_failing: dict[str, bool]
    """For each schedule that is not paused, whether the last of its jobs to end failed."""


def backlog_of(database: Database) -> Backlog:
    queued = select(JobRow.device, func.count(), func.min(JobRow.created))
    queued = queued.filter_by(status="queued").group_by(JobRow.device)
    last = select(JobRow.status).where(JobRow.schedule_id == ScheduleRow.id)
    last = last.where(JobRow.ended.is_not(None)).order_by(JobRow.id.desc()).limit(1)
    schedules = select(ScheduleRow.name, last.scalar_subquery()).where(ScheduleRow.due.is_not(None))
    notices = select(func.count(NoticeRow.id)).where(NoticeRow.due.is_not(None))
    with database.reading() as session:
        groups, runners, time = session.execute(queued).all(), runners_in(session), clock(session)
        return Backlog(
            runners=tuple(runners),
            unserved=sum(n for device, n, _ in groups if why_unserved(runners, device or None)),
            oldest_seconds=max([0, *((time - oldest).total_seconds() for *_, oldest in groups)]),
            notices=session.execute(notices).scalar_one(),
            is_failing={name: status == "failed" for name, status in session.execute(schedules)},
        )
