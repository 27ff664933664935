"""Counts of the shapes that endpoints have served, for each day."""

from collections import Counter
from collections.abc import Mapping
from datetime import timedelta

from sqlalchemy import select

from warpsmith.storage.database import Database
from warpsmith.storage.row import now
from warpsmith.storage.tables import TrafficRow

RECENT = timedelta(days=7)  # so that the workloads follow a change of use, and a weekend does not


def add_traffic(database: Database, endpoint: str, kind: str, counts: Mapping[str, int]) -> None:
    """Two replicas may each start a row for the day, which does no harm."""
    today = now().replace(hour=0, minute=0, second=0, microsecond=0)
    query = select(TrafficRow).filter_by(endpoint=endpoint, device_kind=kind)
    with database.transaction() as session:
        row = session.scalar(query.where(TrafficRow.created >= today).limit(1).with_for_update())
        row = row or TrafficRow(endpoint=endpoint, device_kind=kind, counts={})
        row.counts = dict(Counter(row.counts) + Counter(counts))
        session.add(row)


def recent_traffic(database: Database, endpoint: str, kind: str) -> Counter[str]:
    """Of the last week in which it served anything."""
    query = select(TrafficRow).filter_by(endpoint=endpoint, device_kind=kind)
    with database.reading() as session:
        if (last := session.scalar(query.order_by(TrafficRow.created.desc()).limit(1))) is None:
            return Counter()
        rows = session.scalars(query.where(TrafficRow.created >= last.created - RECENT))
        return sum((Counter(row.counts) for row in rows), Counter())
