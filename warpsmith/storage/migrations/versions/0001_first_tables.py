"""Runs, candidates, evaluations, replies, winners and releases."""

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
        "runs",
        _required("name", sa.Text, index=True),
        _required("command", sa.Text),
        _required("task", sa.JSON),
        _required("device", sa.JSON),
        sa.Column("model", sa.Text),
        _required("owner", sa.JSON),
        _required("status", sa.Text),
        _required("baselines", sa.JSON),
        sa.Column("ended", sa.DateTime),
    )
    _table(
        "candidates",
        _link("run_id", "runs", index=False),
        _required("digest", sa.Text, index=True),
        _required("name", sa.Text),
        _required("origin", sa.Text),
        sa.Column("parent", sa.Text),
        _required("source", sa.Text),
        sa.UniqueConstraint("run_id", "digest"),
    )
    _table(
        "evaluations",
        _link("candidate_id", "candidates"),
        _required("verdict", sa.Text),
        _required("details", sa.JSON),
    )
    _table("replies", _link("run_id", "runs"), _required("details", sa.JSON))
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
        sa.UniqueConstraint("name", "device_kind", "number"),
    )
