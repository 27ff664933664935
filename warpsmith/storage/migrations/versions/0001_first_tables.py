"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _table(name: str, *parts: Any, **options: Any) -> None:
    identity = (sa.Column("id", sa.Integer, primary_key=True), _required("created", sa.DateTime))
    op.create_table(name, *identity, *parts, **options)


def _required(name: str, kind: Any, index: bool = False) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, index=index)


def _link(name: str, table: str, index: bool = True) -> sa.Column[Any]:
    return sa.Column(name, sa.Integer, sa.ForeignKey(f"{table}.id"), nullable=False, index=index)


def upgrade() -> None:
    _add_service_tables()
    _add_search_tables()


def _submitted() -> list[sa.Column[Any]]:
    return [
        _required("work", sa.JSON),
        _required("files", sa.JSON),
        _required("priority", sa.Integer),
        sa.Column("webhook", sa.Text),
        _required("author", sa.Text),
    ]


def _add_service_tables() -> None:
    _table(
        "schedules",
        *_submitted(),
        _required("name", sa.Text),
        _required("cron", sa.Text),
        _required("zone", sa.Text),
        sa.Column("due", sa.DateTime),
        sa.Column("skipped", sa.DateTime),
        sa.UniqueConstraint("name"),
    )
    _table(
        "jobs",
        *_submitted(),
        sa.Column("schedule_id", sa.Integer, sa.ForeignKey("schedules.id")),
        _required("device", sa.Text),
        _required("status", sa.Text),
        _required("reason", sa.Text),
        _required("is_cancelling", sa.Boolean),
        sa.Column("runner", sa.Text),
        _required("tries", sa.Integer),
        _required("failures", sa.Integer),
        sa.Column("until", sa.DateTime),
        sa.Column("started", sa.DateTime),
        sa.Column("ended", sa.DateTime),
        sa.Index("ix_jobs_status", "status", "id"),
        sa.Index("ix_jobs_schedule_id", "schedule_id", "id"),
        sqlite_autoincrement=True,
    )
    _table(
        "events",
        _link("job_id", "jobs", index=False),
        _required("text", sa.Text),
        sa.Index("ix_events_job_id", "job_id", "id"),
    )
    _table(
        "notices",
        _link("job_id", "jobs"),
        _required("body", sa.JSON),
        _required("tries", sa.Integer),
        sa.Column("due", sa.DateTime, index=True),
    )
    _table(
        "runners",
        _required("name", sa.Text),
        _required("slots", sa.Integer),
        _required("offers", sa.JSON),
        _required("problem", sa.Text),
        _required("until", sa.DateTime),
        sa.UniqueConstraint("name"),
    )
    _table(
        "tokens",
        _required("name", sa.Text),
        _required("digest", sa.Text),
        _required("scope", sa.Text),
        sa.Column("revoked", sa.DateTime),
        sa.UniqueConstraint("name"),
        sa.UniqueConstraint("digest"),
    )
    _table(
        "sign_ins",
        _link("token_id", "tokens", index=False),
        _required("digest", sa.Text),
        _required("until", sa.DateTime),
        sa.UniqueConstraint("digest"),
    )


def _add_search_tables() -> None:
    """Long columns come last, since SQLite walks through a row to reach a column."""
    _table(
        "benches",
        _required("folder", sa.Text),
        _required("refused", sa.JSON),
        _required("plan", sa.JSON),
        sa.Column("capture", sa.JSON),
    )
    _table(
        "runs",
        _required("name", sa.Text, index=True),
        _required("device_kind", sa.Text),
        _required("command", sa.Text),
        sa.Column("bench_id", sa.Integer, sa.ForeignKey("benches.id"), index=True),
        sa.Column("job_id", sa.Integer, sa.ForeignKey("jobs.id"), index=True),
        _required("owner", sa.JSON),
        _required("status", sa.Text),
        _required("reason", sa.Text),
        _required("seconds", sa.Double),
        _required("device_seconds", sa.Double),
        sa.Column("ended", sa.DateTime),
        _required("device", sa.JSON),
        _required("baselines", sa.JSON),
        _required("plan", sa.JSON),
        _required("task", sa.JSON),
        sa.Column("survey", sa.JSON),
        sa.Index("ix_runs_device_kind", "device_kind", "name", "id"),
    )
    _table(
        "candidates",
        _link("run_id", "runs", index=False),
        _required("digest", sa.Text, index=True),
        _required("name", sa.Text),
        _required("origin", sa.Text),
        sa.Column("parent", sa.Text),
        _required("round", sa.Integer),
        _required("source", sa.Text),
        sa.UniqueConstraint("run_id", "digest"),
    )
    _table(
        "evaluations",
        _link("candidate_id", "candidates"),
        _required("verdict", sa.Text),
        _required("details", sa.JSON),
    )
    _table(
        "exchanges",
        _link("run_id", "runs"),
        _required("key", sa.Text),
        sa.Column("reply", sa.JSON),
        _required("request", sa.JSON),
        sa.UniqueConstraint("key"),
    )
    _table(
        "winners",
        _link("run_id", "runs"),
        _link("evaluation_id", "evaluations", index=False),
        _required("workload", sa.Integer),
        _required("speedup", sa.Double),
    )
    _table(
        "releases",
        _required("name", sa.Text),
        _required("device_kind", sa.Text),
        _required("number", sa.Integer),
        _link("run_id", "runs"),
        sa.Column("withdrawn", sa.DateTime),
        _required("speedup", sa.Double),
        sa.Column("of_floor", sa.Double),
        _required("by_profiler", sa.Boolean),
        _required("routes", sa.JSON),
        sa.UniqueConstraint("name", "device_kind", "number"),
    )
    _table(
        "approvals",
        _required("name", sa.Text, index=True),
        _required("device_kind", sa.Text),
        _link("run_id", "runs"),
        _required("state", sa.Text),
        sa.Column("decided", sa.DateTime),
        sa.Column("decided_by", sa.Text),
        sa.Column("release", sa.Integer),
        _required("routes", sa.JSON),
        sa.Index("ix_approvals_state", "state", "id"),
    )
    _table(
        "deployments",
        _required("endpoint", sa.Text),
        _required("device_kind", sa.Text),
        _required("releases", sa.JSON),
        _required("outcome", sa.Text),
        _required("reason", sa.Text),
        sa.Column("speedup", sa.Double),
        sa.Index("ix_deployments_device_kind", "device_kind", "endpoint", "id"),
    )
    _table(
        "traffic",
        _required("endpoint", sa.Text),
        _required("device_kind", sa.Text),
        _required("counts", sa.JSON),
        sa.Index("ix_traffic_device_kind", "device_kind", "endpoint", "created"),
    )
    _table(
        "endpoints",
        _required("name", sa.Text),
        _required("device_kind", sa.Text),
        _required("settings", sa.JSON),
        sa.Index("ix_endpoints_device_kind", "device_kind", "name", "id"),
    )
