"""Where each op stands, and its releases, without their routes. No query grows with the history."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Select, select
from sqlalchemy.orm import aliased

from warpsmith.storage.database import Database
from warpsmith.storage.newest import newest_of_each
from warpsmith.storage.tables import ReleaseRow, RunRow
from warpsmith.value import Value


class ReleaseSummary(Value, frozen=True):
    id: int
    number: int
    run_id: int
    created: datetime
    withdrawn: datetime | None
    speedup: float
    of_floor: float | None
    by_profiler: bool
    """Whether the judge's clock could not confirm one of its leads."""

    @property
    def has_winner(self) -> bool:
        return self.speedup != 1


class OpSummary(Value, frozen=True):
    """One name on one kind of device."""

    name: str
    device_kind: str
    last_run: int
    last_run_started: datetime
    release: ReleaseSummary | None
    """The current one."""
    was_released: bool

    @property
    def speedup(self) -> float:
        return self.release.speedup if self.release else 1.0


_SUMMARY = [getattr(ReleaseRow, name) for name in ReleaseSummary.model_fields]


def list_ops(database: Database) -> list[OpSummary]:
    """Whatever has had a run."""
    newest, each = newest_of_each(RunRow, "name"), aliased(ReleaseRow)
    releases = select(each.id).filter_by(name=RunRow.name, device_kind=RunRow.device_kind)
    last = releases.order_by(each.number.desc()).limit(1).correlate(RunRow)
    current = last.where(each.withdrawn.is_(None)).scalar_subquery()
    query = (
        select(RunRow.name, RunRow.device_kind, RunRow.id, RunRow.created, last.scalar_subquery())
        .add_columns(*_SUMMARY)
        .join_from(newest, RunRow, RunRow.id == newest.c.id)
        .outerjoin(ReleaseRow, ReleaseRow.id == current)
    )
    with database.reading() as session:
        return [
            OpSummary(
                name=name,
                device_kind=kind,
                last_run=run,
                last_run_started=started,
                release=_summary(release) if release[0] else None,
                was_released=any_release is not None,
            )
            for name, kind, run, started, any_release, *release in session.execute(query)
        ]


def trends(database: Database, releases: Sequence[int], length: int) -> dict[int, list[float]]:
    """For each release's id, the speedups that led up to its own. Withdrawn ones are left out."""
    last, each = aliased(ReleaseRow), ReleaseRow
    query = select(last.id, each.speedup).where(
        last.id.in_(releases),
        each.name == last.name,
        each.device_kind == last.device_kind,
        each.number.between(last.number - length + 1, last.number),
        each.withdrawn.is_(None),
    )
    found: dict[int, list[float]] = {release: [] for release in releases}
    with database.reading() as session:
        for release, speedup in session.execute(query.order_by(each.number)):
            found[release].append(speedup)
    return found


def list_releases(
    database: Database, name: str, device_kind: str, before: int | None, limit: int
) -> list[ReleaseSummary]:
    """The newest first. `before` is the last number of the previous page."""
    with database.reading() as session:
        return list(map(_summary, session.execute(_of(name, device_kind, before).limit(limit))))


def standing_release(
    database: Database, name: str, device_kind: str, before: int | None = None
) -> ReleaseSummary | None:
    """The last that is not withdrawn."""
    query = _of(name, device_kind, before).where(ReleaseRow.withdrawn.is_(None))
    with database.reading() as session:
        return _summary(row) if (row := session.execute(query.limit(1)).first()) else None


def _of(name: str, device_kind: str, before: int | None) -> "Select[Any]":
    query = select(*_SUMMARY).filter_by(name=name, device_kind=device_kind)
    if before is not None:
        query = query.where(ReleaseRow.number < before)
    return query.order_by(ReleaseRow.number.desc())


def _summary(values: Sequence[object]) -> ReleaseSummary:
    names = ReleaseSummary.model_fields
    return ReleaseSummary.model_validate(dict(zip(names, values, strict=True)))
