"""`warpsmith backup` and `warpsmith prune`. Both may run beside the service."""

from contextlib import closing
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from warpsmith.terminal.options import Json
from warpsmith.terminal.remote import say
from warpsmith.terminal.reporting import reported

MOST_DAYS = 36_500


def backup(
    file: Annotated[Path, Argument(help="The file to write. It must not exist.")],
    as_json: Json = False,
) -> None:
    """Copy the SQLite database, even while it is in use."""
    with reported(as_json):
        from warpsmith.storage.backup import back_up
        from warpsmith.storage.database import Database
        from warpsmith.terminal.console import print_json

        with closing(Database()) as database:
            back_up(database, file)
        size = file.stat().st_size
        if as_json:
            return print_json({"database": database.location, "file": str(file), "bytes": size})
        say(f"Copied {database.location} to {file}, {size / 1e6:,.1f} MB.")


def prune(
    days: Annotated[int, Option(min=0, max=MOST_DAYS, help="Keep what ended within these.")],
    unfinished: Annotated[
        bool, Option("--unfinished", help="Also runs that failed or were interrupted.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count.")] = False,
    as_json: Json = False,
) -> None:
    """Delete old jobs and runs that no release, approval or resumable run needs."""
    with reported(as_json):
        from warpsmith.storage.database import Database
        from warpsmith.storage.pruning import prune
        from warpsmith.terminal.console import counted, print_json

        with closing(Database()) as database:
            done = prune(database, timedelta(days=days), unfinished, dry_run)
        if as_json:
            return print_json(done.model_dump() | {"dry_run": dry_run})
        say(
            f"{'Would delete' if dry_run else 'Deleted'} {counted(done.jobs, 'job')}, and "
            f"{counted(done.runs, 'run')} with {counted(done.evaluations, 'evaluation')}, "
            f"from {database.location}."
        )
