"""How each endpoint was last started, and where it stands."""

from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import aliased

from warpsmith.storage.database import Database
from warpsmith.storage.deployments import Deployment
from warpsmith.storage.newest import newest_of_each
from warpsmith.storage.row import Document
from warpsmith.storage.tables import DeploymentRow, EndpointRow
from warpsmith.value import Value


class Endpoint(Value, frozen=True):
    name: str
    device_kind: str
    started: datetime | None = None
    """An op endpoint stores only its decisions."""
    settings: Document = {}
    last: Deployment | None = None
    live: Deployment | None = None
    """The last that its gate let through."""


def add_start(database: Database, name: str, device_kind: str, settings: Document) -> None:
    with database.transaction() as session:
        session.add(EndpointRow(name=name, device_kind=device_kind, settings=settings))


def last_settings(database: Database, name: str, device_kind: str) -> Document | None:
    query = select(EndpointRow.settings).filter_by(name=name, device_kind=device_kind)
    with database.reading() as session:
        return session.scalar(query.order_by(EndpointRow.id.desc()).limit(1))


def list_endpoints(database: Database) -> list[Endpoint]:
    """By name and kind of device."""
    starts, lasts = newest_of_each(EndpointRow, "name"), newest_of_each(DeploymentRow, "endpoint")
    last, each, live = DeploymentRow, aliased(DeploymentRow), aliased(DeploymentRow)
    passed = select(each.id).filter_by(endpoint=last.endpoint, device_kind=last.device_kind)
    passed = passed.filter_by(outcome="live").order_by(each.id.desc()).limit(1).correlate(last)
    decided = select(last, live).join_from(lasts, last, last.id == lasts.c.id)
    found: dict[tuple[str, str], dict[str, object]] = {}
    with database.reading() as session:
        for row in session.scalars(select(EndpointRow).join(starts, EndpointRow.id == starts.c.id)):
            found[row.name, row.device_kind] = {"started": row.created, "settings": row.settings}
        for newest, stands in session.execute(
            decided.outerjoin(live, live.id == passed.scalar_subquery())
        ):
            key = (newest.endpoint, newest.device_kind)
            found[key] = found.get(key, {}) | {"last": newest, "live": stands}
        return [
            Endpoint.model_validate(
                {"name": name, "device_kind": kind, **found[name, kind]}, from_attributes=True
            )
            for name, kind in sorted(found)
        ]
