"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _table(name: str, *parts: Any) -> None:
    identity = (sa.Column("id", sa.Integer, primary_key=True), _required("created", sa.DateTime))
    op.create_table(name, *identity, *parts)


def _required(name: str, kind: Any, index: bool = False) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, index=index)


def _link(name: str, table: str, index: bool = True) -> sa.Column[Any]:
    return sa.Column(name, sa.Integer, sa.ForeignKey(f"{table}.id"), nullable=False, index=index)


def upgrade() -> None:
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
        _required("command", sa.Text),
        sa.Column("bench_id", sa.Integer, sa.ForeignKey("benches.id"), index=True),
        _required("task", sa.JSON),
        _required("device", sa.JSON),
        _required("plan", sa.JSON),
        _required("owner", sa.JSON),
        _required("status", sa.Text),
        _required("reason", sa.Text),
        _required("baselines", sa.JSON),
        sa.Column("survey", sa.JSON),
        _required("seconds", sa.Double),
        _required("device_seconds", sa.Double),
        sa.Column("ended", sa.DateTime),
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
        _required("request", sa.JSON),
        sa.Column("reply", sa.JSON),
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
        _required("routes", sa.JSON),
        sa.Column("withdrawn", sa.DateTime),
        sa.UniqueConstraint("name", "device_kind", "number"),
    )
    _table(
        "deployments",
        _required("endpoint", sa.Text, index=True),
        _required("device_kind", sa.Text),
        _required("releases", sa.JSON),
        _required("outcome", sa.Text),
        _required("reason", sa.Text),
        sa.Column("speedup", sa.Double),
    )
    _table(
        "traffic",
        _required("endpoint", sa.Text, index=True),
        _required("device_kind", sa.Text),
        _required("counts", sa.JSON),
    )
    _table(
        "endpoints",
        _required("name", sa.Text, index=True),
        _required("device_kind", sa.Text),
        _required("settings", sa.JSON),
    )
