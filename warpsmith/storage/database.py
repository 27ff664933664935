"""Opens the database, and brings its schema up to date."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock
from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import Session

from warpsmith.errors import StorageFailed
from warpsmith.home import home

BUSY_MILLISECONDS = 30_000


class Database:
    def __init__(self) -> None:
        given = os.environ.get("WARPSMITH_DATABASE_URL")
        try:
            url = make_url(given or URL.create("sqlite", database=str(home() / "warpsmith.db")))
            self.engine = create_engine(url)
        except (ArgumentError, ImportError, ValueError) as error:
            raise StorageFailed(
                f"WARPSMITH_DATABASE_URL cannot be used: {error}. "
                "Correct it, or unset it for SQLite."
            ) from error
        is_sqlite = url.get_backend_name() == "sqlite"
        self.location = str(url.database) if is_sqlite else url.render_as_string(hide_password=True)
        if is_sqlite:
            _make_sqlite_transactional(self.engine)
        self._migrate()

    @contextmanager
    def transaction(self) -> Iterator[Session]:
        try:
            with Session(self.engine) as session, session.begin():
                yield session
        except DBAPIError as error:
            raise StorageFailed(
                f"The database at {self.location} failed: {error.orig}. Check that it is "
                "reachable, writable and not full, or set WARPSMITH_HOME to another folder."
            ) from error

    def close(self) -> None:
        self.engine.dispose()

    def _migrate(self) -> None:
        try:
            with FileLock(home() / "migration.lock"), self.transaction() as session:
                command.upgrade(alembic_config(session), "head")
        except CommandError as error:
            raise StorageFailed(
                f"A newer warpsmith wrote the database at {self.location}. Upgrade warpsmith."
            ) from error
        except OSError as error:
            raise StorageFailed(
                f"Cannot write in {home()}: {error.strerror}. Set WARPSMITH_HOME to another folder."
            ) from error


def alembic_config(session: Session) -> Config:
    config = Config(attributes={"connection": session.connection()})
    folder = str(Path(__file__).parent / "migrations")
    config.set_main_option("script_location", folder.replace("%", "%%"))
    return config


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
        connection.exec_driver_sql("BEGIN IMMEDIATE")
