"""A consistent copy of a SQLite database, while others use it."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from warpsmith.errors import BadInput, StorageFailed
from warpsmith.storage.database import BUSY_MILLISECONDS, Database


def back_up(database: Database, path: Path) -> None:
    """The file appears whole or not at all, and only its owner may read it."""
    if not database.is_sqlite:
        raise BadInput(
            "This copies SQLite, and WARPSMITH_DATABASE_URL names PostgreSQL. Use "
            '`pg_dump --format=custom --file=FILE "$WARPSMITH_DATABASE_URL"`.'
        )
    if os.path.lexists(path):
        raise BadInput(f"{path} exists. Name a new file, so that no backup is lost.")
    try:
        handle, name = tempfile.mkstemp(prefix=".warpsmith-backup-", dir=path.parent)
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}. Name another file.") from None
    os.close(handle)
    partial = Path(name)
    try:
        _copy(database.location, partial)
        with partial.open("r+b") as file:
            os.fsync(file)
        partial.replace(path)
    except (sqlite3.Error, OSError) as error:
        raise StorageFailed(
            f"Copying {database.location} to {path} failed: {error}. Check that the disk has "
            "room. If the database is damaged, restore an earlier backup."
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def _copy(location: str, path: Path) -> None:
    with (
        closing(sqlite3.connect(location, timeout=BUSY_MILLISECONDS / 1000)) as source,
        closing(sqlite3.connect(path)) as copy,
    ):
        copy.execute("PRAGMA synchronous = OFF")  # writers need not wait for the disk too
        # With a read under way, a lock that is never freed ends in an error. The copy alone
        # would wait for ever.
        source.execute("BEGIN")
        source.execute("SELECT count(*) FROM sqlite_master").fetchall()
        source.backup(copy)  # in one step: a copy in several starts again at each write
        source.rollback()
        if (finding := copy.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(" ".join(finding.split()))
