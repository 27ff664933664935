"""What each endpoint's gate has decided."""

from datetime import UTC, datetime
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


def recent_deployments(database: Database, limit: int) -> list[Deployment]:
    """The newest first."""
    query = select(DeploymentRow).order_by(DeploymentRow.id.desc()).limit(limit)
    with database.transaction() as session:
        return [
            Deployment.model_validate(row, from_attributes=True).model_copy(
                update={"created": row.created.replace(tzinfo=UTC)}
            )
            for row in session.scalars(query)
        ]
