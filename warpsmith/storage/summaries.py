"""Releases without their routes, which are too long to read for a list."""

from datetime import datetime

from sqlalchemy import case, select
from sqlalchemy.orm import aliased

from warpsmith.storage.database import Database
from warpsmith.storage.releases import State
from warpsmith.storage.tables import ReleaseRow
from warpsmith.value import Value


class Summary(Value, frozen=True):
    id: int
    name: str
    device_kind: str
    number: int
    state: State
    run_id: int
    speedup: float
    of_floor: float | None
    created: datetime


def release_summaries(
    database: Database,
    name: str | None = None,
    state: State | None = None,
    before: int | None = None,
    limit: int | None = None,
) -> list[Summary]:
    """The newest first. `before` is the last id of the previous page."""
    later = aliased(ReleaseRow)
    successors = select(later.id).where(
        later.name == ReleaseRow.name,
        later.device_kind == ReleaseRow.device_kind,
        later.number > ReleaseRow.number,
        later.withdrawn.is_(None),
    )
    its_state = case(
        (ReleaseRow.withdrawn.is_not(None), "withdrawn"),
        (successors.exists(), "superseded"),
        else_="current",
    )
    stored = [getattr(ReleaseRow, field) for field in Summary.model_fields if field != "state"]
    query = select(*stored, its_state.label("state")).order_by(ReleaseRow.id.desc()).limit(limit)
    if name is not None:
        query = query.where(ReleaseRow.name == name)
    if state:
        query = query.where(its_state == state)
    if before is not None:
        query = query.where(ReleaseRow.id < before)
    with database.reading() as session:
        return [Summary.model_validate(row, from_attributes=True) for row in session.execute(query)]
