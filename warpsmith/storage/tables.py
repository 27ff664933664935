"""The search's part of the schema. A change needs a migration, and a test fails without one."""

from datetime import datetime

from sqlalchemy import JSON, ForeignKey, Index, UniqueConstraint
from sqlalchemy.engine.default import DefaultExecutionContext
from sqlalchemy.orm import Mapped, mapped_column, relationship

from warpsmith.storage.row import Document, Row
from warpsmith.storage.service_tables import JobRow


def _kind_of_device(insert: DefaultExecutionContext) -> str:
    return str(insert.get_current_parameters()["device"].get("kind", ""))


def _has_unclocked_lead(insert: DefaultExecutionContext) -> bool:
    routes = insert.get_current_parameters()["routes"]
    leads = (route["lead"] for route in routes if route["runs"] == "winner")
    return any(lead["evidence"] == "profiler" for lead in leads if lead)


class BenchRow(Row):
    __tablename__ = "benches"

    folder: Mapped[str]
    refused: Mapped[Document]
    plan: Mapped[Document]
    capture: Mapped[Document | None] = mapped_column(JSON(none_as_null=True))


class RunRow(Row):
    __tablename__ = "runs"
    __table_args__ = (Index("ix_runs_device_kind", "device_kind", "name", "id"),)

    name: Mapped[str] = mapped_column(index=True)
    device_kind: Mapped[str] = mapped_column(default=_kind_of_device)
    command: Mapped[str]
    bench_id: Mapped[int | None] = mapped_column(ForeignKey("benches.id"), index=True)
    job_id: Mapped[int | None] = mapped_column(ForeignKey(JobRow.id), index=True)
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
    speedup: Mapped[float]
    of_floor: Mapped[float | None]
    by_profiler: Mapped[bool] = mapped_column(default=_has_unclocked_lead)
    """These three follow from the routes, which are too long to read for a list."""

    run: Mapped[RunRow] = relationship()


class ApprovalRow(Row):
    __tablename__ = "approvals"
    __table_args__ = (Index("ix_approvals_state", "state", "id"),)

    name: Mapped[str] = mapped_column(index=True)
    device_kind: Mapped[str]
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), index=True)
    routes: Mapped[list[Document]]
    state: Mapped[str]
    decided: Mapped[datetime | None]
    decided_by: Mapped[str | None]
    release: Mapped[int | None]
    """The number of the release that it became."""

    run: Mapped[RunRow] = relationship()


class DeploymentRow(Row):
    __tablename__ = "deployments"
    __table_args__ = (Index("ix_deployments_device_kind", "device_kind", "endpoint", "id"),)

    endpoint: Mapped[str]
    device_kind: Mapped[str]
    releases: Mapped[Document]
    outcome: Mapped[str]
    reason: Mapped[str]
    speedup: Mapped[float | None]


class TrafficRow(Row):
    __tablename__ = "traffic"
    __table_args__ = (Index("ix_traffic_device_kind", "device_kind", "endpoint", "created"),)

    endpoint: Mapped[str]
    device_kind: Mapped[str]
    counts: Mapped[Document]


class EndpointRow(Row):
    __tablename__ = "endpoints"
    __table_args__ = (Index("ix_endpoints_device_kind", "device_kind", "name", "id"),)

    name: Mapped[str]
    device_kind: Mapped[str]
    settings: Mapped[Document]
