"""Requests and their replies. Any thread or process may deliver one, and the first stays."""

from collections.abc import Iterable

from sqlalchemy import select, update

from warpsmith.storage.database import Database
from warpsmith.storage.exchange import Exchange, Reply
from warpsmith.storage.tables import ExchangeRow, RunRow


def exchanges_of(database: Database, run: int) -> list[Exchange]:
    query = select(ExchangeRow).filter_by(run_id=run).order_by(ExchangeRow.id)
    with database.transaction() as session:
        return list(map(_exchange, session.scalars(query)))


def find_exchanges(database: Database, keys: Iterable[str]) -> dict[str, tuple[int, Exchange]]:
    """Each with its run. A key that is not of this database is left out."""
    with database.transaction() as session:
        rows = (session.scalar(select(ExchangeRow).filter_by(key=key)) for key in keys)
        return {row.key: (row.run_id, _exchange(row)) for row in rows if row}


def deliver(database: Database, key: str, reply: Reply) -> None:
    unanswered = update(ExchangeRow).where(ExchangeRow.key == key, ExchangeRow.reply.is_(None))
    with database.transaction() as session:
        session.execute(unanswered.values(reply=reply.model_dump(mode="json")))


def swap_limit_field(database: Database, run: int) -> None:
    with database.transaction() as session:
        row = session.get_one(RunRow, run, with_for_update=True)
        row.plan = {**row.plan, "limit_field": "max_completion_tokens"}


def _exchange(row: ExchangeRow) -> Exchange:
    return Exchange.model_validate(row, from_attributes=True)
