"""A page of approvals, without their routes."""

from datetime import datetime

from sqlalchemy import select

from warpsmith.storage.approvals import State
from warpsmith.storage.database import Database
from warpsmith.storage.tables import ApprovalRow
from warpsmith.value import Value


class ApprovalSummary(Value, frozen=True):
    id: int
    name: str
    device_kind: str
    run_id: int
    state: State
    created: datetime
    decided_by: str | None
    release: int | None


def approval_summaries(
    database: Database, state: State | None, before: int | None, limit: int
) -> list[ApprovalSummary]:
    """The newest first. `before` is the last id of the previous page."""
    query = select(*(getattr(ApprovalRow, name) for name in ApprovalSummary.model_fields))
    if state:
        query = query.where(ApprovalRow.state == state)
    if before is not None:
        query = query.where(ApprovalRow.id < before)
    with database.reading() as session:
        rows = session.execute(query.order_by(ApprovalRow.id.desc()).limit(limit))
        return [ApprovalSummary.model_validate(row, from_attributes=True) for row in rows]


def waiting_by_op(database: Database) -> dict[tuple[str, str], int]:
    """Their ids, by name and kind of device. At most one waits for each."""
    query = select(ApprovalRow.name, ApprovalRow.device_kind, ApprovalRow.id)
    with database.reading() as session:
        return {
            (name, kind): id for name, kind, id in session.execute(query.filter_by(state="waiting"))
        }
