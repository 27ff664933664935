"""The service's part of the schema."""

from datetime import datetime

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column, relationship

from warpsmith.storage.row import Document, Row


class Submitted(Row):
    """A `Submission`."""

    __abstract__ = True

    work: Mapped[Document]
    files: Mapped[Document] = mapped_column(deferred=True)
    priority: Mapped[int]
    webhook: Mapped[str | None]
    author: Mapped[str]
    """The name of the token that asked for it."""


class ScheduleRow(Submitted):
    __tablename__ = "schedules"

    name: Mapped[str] = mapped_column(unique=True)
    cron: Mapped[str]
    zone: Mapped[str]
    due: Mapped[datetime | None]
    """None while it is paused."""
    skipped: Mapped[datetime | None]
    """The last time that came while its job was still going."""


class JobRow(Submitted):
    __tablename__ = "jobs"
    __table_args__ = (
        Index("ix_jobs_status", "status", "id"),
        Index("ix_jobs_schedule_id", "schedule_id", "id"),
        {"sqlite_autoincrement": True},  # a pruned job's number is not given again
    )

    schedule_id: Mapped[int | None] = mapped_column(ForeignKey("schedules.id"))
    device: Mapped[str]
    """That of its work, or empty for any. Once it has a run, that run's kind."""
    status: Mapped[str] = mapped_column(default="queued")
    reason: Mapped[str] = mapped_column(default="")
    is_cancelling: Mapped[bool] = mapped_column(default=False)
    runner: Mapped[str | None]
    tries: Mapped[int] = mapped_column(default=0)
    """It numbers the leases, so that a write under an earlier one can be refused."""
    failures: Mapped[int] = mapped_column(default=0)
    until: Mapped[datetime | None]
    """The end of a running job's lease, or of a queued job's pause after a failure."""
    started: Mapped[datetime | None]
    ended: Mapped[datetime | None]

    schedule: Mapped[ScheduleRow | None] = relationship()


class EventRow(Row):
    __tablename__ = "events"
    __table_args__ = (Index("ix_events_job_id", "job_id", "id"),)

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"))
    text: Mapped[str]


class NoticeRow(Row):
    __tablename__ = "notices"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    body: Mapped[Document]
    tries: Mapped[int] = mapped_column(default=0)
    due: Mapped[datetime | None] = mapped_column(index=True)
    """None once it is delivered, or given up."""

    job: Mapped[JobRow] = relationship()


class RunnerRow(Row):
    __tablename__ = "runners"

    name: Mapped[str] = mapped_column(unique=True)
    slots: Mapped[int]
    offers: Mapped[list[Document]]
    problem: Mapped[str]
    until: Mapped[datetime]
    """After it, the runner counts as dead."""


class TokenRow(Row):
    __tablename__ = "tokens"

    name: Mapped[str] = mapped_column(unique=True)
    digest: Mapped[str] = mapped_column(unique=True)
    scope: Mapped[str]
    revoked: Mapped[datetime | None]


class SignInRow(Row):
    __tablename__ = "sign_ins"

    token_id: Mapped[int] = mapped_column(ForeignKey("tokens.id"))
    digest: Mapped[str] = mapped_column(unique=True)
    until: Mapped[datetime]

    token: Mapped[TokenRow] = relationship()
