"""Opens the database, and brings its schema up to date."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock
from sqlalchemy import URL, Engine, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError, TimeoutError
from sqlalchemy.orm import Session

from warpsmith.errors import StorageFailed
from warpsmith.home import home
from warpsmith.storage.row import now

BUSY_MILLISECONDS = 30_000
# Without these, a machine that vanishes would hold its locks, or be waited for, for hours.
_POSTGRESQL_OPTIONS = {
    "connect_timeout": "10",
    "tcp_user_timeout": "20000",
    "keepalives_idle": "20",
}
_POSTGRESQL_SETTINGS = "SET idle_in_transaction_session_timeout = '60s'"


class Database:
    def __init__(self) -> None:
        self.engine = _engine(os.environ.get("WARPSMITH_DATABASE_URL"))
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        url = self.engine.url
        self.location = str(url.database if self.is_sqlite else url.set(query={}))  # no password
        self._migrate()

    @contextmanager
    def transaction(self) -> Iterator[Session]:
        with self._session(self.engine) as session:
            yield session

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """It sees the database as of one moment, and waits for no writer's turn."""
        alone = {} if self.is_sqlite else {"isolation_level": "REPEATABLE READ"}
        with self._session(self.engine.execution_options(only_reads=True, **alone)) as session:
            yield session

    @contextmanager
    def _session(self, engine: Engine) -> Iterator[Session]:
        try:
            with Session(engine) as session, session.begin():
                yield session
        except (DBAPIError, TimeoutError) as error:
            cause = error.orig if isinstance(error, DBAPIError) else "all its connections are busy"
            other = "WARPSMITH_HOME to another folder"
            raise StorageFailed(
                f"The database at {self.location} failed: {' '.join(str(cause).split())}. "
                "Check that it is reachable, writable and not full, or set "
                f"{other if self.is_sqlite else 'another WARPSMITH_DATABASE_URL'}."
            ) from error

    def close(self) -> None:
        self.engine.dispose()

    def _migrate(self) -> None:
        try:
            with FileLock(home() / "migration.lock"), self._session(self.engine) as session:
                take_turns(session, "migration")
                command.upgrade(alembic_config(session), "head")
        except CommandError as error:
            raise StorageFailed(
                f"A newer warpsmith wrote the database at {self.location}. Upgrade warpsmith."
            ) from error
        except OSError as error:
            raise StorageFailed(
                f"Cannot write in {home()}: {error.strerror}. Set WARPSMITH_HOME to another folder."
            ) from error


def take_turns(session: Session, subject: str) -> None:
    """Until the transaction ends. Unlike a row's lock, it holds for a row that is yet to come."""
    if session.get_bind().dialect.name != "sqlite":  # where all writers take turns
        key = zlib.crc32(ascii(subject).encode())
        session.execute(select(func.pg_advisory_xact_lock(key)))


def clock(session: Session) -> datetime:
    """The database's, since those of two machines may differ."""
    if session.get_bind().dialect.name == "sqlite":
        return now()
    time: datetime = session.execute(select(func.clock_timestamp())).scalar_one()
    return time.astimezone(UTC)


def alembic_config(session: Session) -> Config:
    config = Config(attributes={"connection": session.connection()})
    folder = str(Path(__file__).parent / "migrations")
    config.set_main_option("script_location", folder.replace("%", "%%"))
    return config


def _engine(given: str | None) -> Engine:
    cure = "Give one like postgresql://USER:PASSWORD@HOST/NAME, or unset it for SQLite."
    try:
        url = make_url(given or URL.create("sqlite", database=str(home() / "warpsmith.db")))
        if url.get_backend_name() == "sqlite":
            _make_sqlite_transactional(engine := create_engine(url))
            return engine
        if url.get_backend_name() not in ("postgres", "postgresql"):
            raise ArgumentError(f"warpsmith does not run on {url.get_backend_name()}")
        if "@" in (url.host or ""):
            raise ArgumentError("an @ in its password must be written as %40")
        url = url.set(drivername="postgresql+psycopg", query={**_POSTGRESQL_OPTIONS, **url.query})
        engine = create_engine(url, pool_pre_ping=True)
    except ImportError as error:
        raise StorageFailed(
            f"WARPSMITH_DATABASE_URL needs a driver: {error}. Install warpsmith[service]."
        ) from error
    except (ArgumentError, ValueError) as error:
        # The text that was taken for a port may be the password.
        cause = error if isinstance(error, ArgumentError) else "its port is no number"
        raise StorageFailed(f"WARPSMITH_DATABASE_URL cannot be used: {cause}. {cure}") from None

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute(_POSTGRESQL_SETTINGS)
        connection.commit()

    return engine


def _make_sqlite_transactional(engine: Engine) -> None:
    """Python's driver would leave schema changes and reads outside of transactions."""

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.isolation_level = None
        connection.execute(f"PRAGMA busy_timeout = {BUSY_MILLISECONDS}")
        connection.execute("PRAGMA foreign_keys = ON")

    @event.listens_for(engine, "begin")
    def begin(connection: Any) -> None:
        # A transaction that reads first and writes later could not wait for another writer.
        only_reads = connection.get_execution_options().get("only_reads")
        connection.exec_driver_sql("BEGIN" if only_reads else "BEGIN IMMEDIATE")
