"""What each endpoint's gate has decided."""

from datetime import datetime
from typing import Literal

from sqlalchemy import select

from warpsmith.storage.database import Database
from warpsmith.storage.tables import DeploymentRow
from warpsmith.value import Value

Outcome = Literal["live", "refused"]


class Deployment(Value, frozen=True):
    endpoint: str
    device_kind: str
    releases: dict[str, int]
    """Their numbers, by name."""
    outcome: Outcome
    reason: str
    speedup: float | None
    """Of a step, over the same endpoint without releases."""
    created: datetime | None = None


def add_deployment(database: Database, deployment: Deployment) -> None:
    with database.transaction() as session:
        session.add(DeploymentRow(**deployment.model_dump(exclude={"created"})))


def recent_deployments(database: Database, limit: int | None) -> list[Deployment]:
    """The newest first."""
    query = select(DeploymentRow).order_by(DeploymentRow.id.desc()).limit(limit)
    with database.reading() as session:
        rows = session.scalars(query)
        return [Deployment.model_validate(row, from_attributes=True) for row in rows]


def list_deployments(
    database: Database, endpoint: str, device_kind: str, before: int | None, limit: int
) -> dict[int, Deployment]:
    """By id, the newest first. `before` is the last id of the previous page."""
    query = select(DeploymentRow).filter_by(endpoint=endpoint, device_kind=device_kind)
    if before is not None:
        query = query.where(DeploymentRow.id < before)
    with database.reading() as session:
        rows = session.scalars(query.order_by(DeploymentRow.id.desc()).limit(limit))
        return {row.id: Deployment.model_validate(row, from_attributes=True) for row in rows}


def last_decisions(database: Database) -> dict[tuple[str, str, int], list[Deployment]]:
    """One for each endpoint, by a release's name, kind of device and number."""
    found: dict[tuple[str, str, int], dict[str, Deployment]] = {}
    for each in recent_deployments(database, limit=None):
        for name, number in each.releases.items():
            found.setdefault((name, each.device_kind, number), {}).setdefault(each.endpoint, each)
    return {release: list(by_endpoint.values()) for release, by_endpoint in found.items()}
