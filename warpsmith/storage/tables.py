"""The schema. A change here needs a migration, and a test fails until it has one."""

from datetime import UTC, datetime
from typing import Any, ClassVar

from sqlalchemy import JSON, DateTime, Double, ForeignKey, MetaData, Text, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

Document = dict[str, Any]


def now() -> datetime:
    """In UTC and without a zone, which is all that SQLite can keep."""
    return datetime.now(UTC).replace(tzinfo=None)


class Row(DeclarativeBase):
    # SQLite alters a table by copying it, and for that every constraint needs a name.
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        Document: JSON,
        list[Document]: JSON,
        str: Text,
        float: Double,
        datetime: DateTime,
    }

    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-2)
    created: Mapped[datetime] = mapped_column(default=now, sort_order=-1)


class BenchRow(Row):
    __tablename__ = "benches"

    folder: Mapped[str]
    refused: Mapped[Document]
    plan: Mapped[Document]
    capture: Mapped[Document | None] = mapped_column(JSON(none_as_null=True))


class RunRow(Row):
    __tablename__ = "runs"

    name: Mapped[str] = mapped_column(index=True)
    command: Mapped[str]
    bench_id: Mapped[int | None] = mapped_column(ForeignKey("benches.id"), index=True)
    task: Mapped[Document]
    device: Mapped[Document]
    plan: Mapped[Document]
    owner: Mapped[Document]
    """The one process that may write to it."""
    status: Mapped[str]
    reason: Mapped[str] = mapped_column(default="")
    baselines: Mapped[list[Document]]
    survey: Mapped[Document | None] = mapped_column(JSON(none_as_null=True), deferred=True)
    seconds: Mapped[float] = mapped_column(default=0.0)
    device_seconds: Mapped[float] = mapped_column(default=0.0)
    ended: Mapped[datetime | None]


class CandidateRow(Row):
    __tablename__ = "candidates"
    __table_args__ = (UniqueConstraint("run_id", "digest"),)

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"))
    digest: Mapped[str] = mapped_column(index=True)
    name: Mapped[str]
    origin: Mapped[str]
    parent: Mapped[str | None]
    round: Mapped[int]
    source: Mapped[str]


class EvaluationRow(Row):
    __tablename__ = "evaluations"

    candidate_id: Mapped[int] = mapped_column(ForeignKey("candidates.id"), index=True)
    verdict: Mapped[str]
    details: Mapped[Document]

    candidate: Mapped[CandidateRow] = relationship()


class ExchangeRow(Row):
    __tablename__ = "exchanges"

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), index=True)
    key: Mapped[str] = mapped_column(unique=True)
    request: Mapped[Document]
    reply: Mapped[Document | None] = mapped_column(JSON(none_as_null=True))


class WinnerRow(Row):
    __tablename__ = "winners"

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), index=True)
    evaluation_id: Mapped[int] = mapped_column(ForeignKey("evaluations.id"))
    workload: Mapped[int]
    speedup: Mapped[float]

    evaluation: Mapped[EvaluationRow] = relationship()


class ReleaseRow(Row):
    __tablename__ = "releases"
    __table_args__ = (UniqueConstraint("name", "device_kind", "number"),)

    name: Mapped[str]
    device_kind: Mapped[str]
    number: Mapped[int]
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), index=True)
    routes: Mapped[list[Document]]
    """With their source, so that a release stays whole whatever becomes of its run's candidates."""
    withdrawn: Mapped[datetime | None]
    """When it was rolled back."""

    run: Mapped[RunRow] = relationship()


class DeploymentRow(Row):
    __tablename__ = "deployments"

    endpoint: Mapped[str] = mapped_column(index=True)
    device_kind: Mapped[str]
    releases: Mapped[Document]
    outcome: Mapped[str]
    reason: Mapped[str]
    speedup: Mapped[float | None]


class TrafficRow(Row):
    __tablename__ = "traffic"

    endpoint: Mapped[str] = mapped_column(index=True)
    device_kind: Mapped[str]
    counts: Mapped[Document]


class EndpointRow(Row):
    __tablename__ = "endpoints"

    name: Mapped[str] = mapped_column(index=True)
    device_kind: Mapped[str]
    settings: Mapped[Document]
