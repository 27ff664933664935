"""How each endpoint was last started."""

from sqlalchemy import select

from warpsmith.storage.database import Database
from warpsmith.storage.row import Document
from warpsmith.storage.tables import EndpointRow


def add_start(database: Database, name: str, device_kind: str, settings: Document) -> None:
    with database.transaction() as session:
        session.add(EndpointRow(name=name, device_kind=device_kind, settings=settings))


def last_settings(database: Database, name: str, device_kind: str) -> Document | None:
    query = select(EndpointRow.settings).filter_by(name=name, device_kind=device_kind)
    with database.transaction() as session:
        return session.scalar(query.order_by(EndpointRow.id.desc()).limit(1))
