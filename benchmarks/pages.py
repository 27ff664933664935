"""Times every page of the dashboard over HTTP, on a long history and on one ten times as long.

    python -m benchmarks.pages sqlite|postgresql [EVALUATIONS]

The default of 100,000 takes 6 GB of the temporary folder in the end. It exits with 1 if a request
takes over 300 ms, or if a page's median has tripled on the longer history.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import httpx
from sqlalchemy import func, select, text

from benchmarks.history import fill
from warpsmith.service.dashboard import links
from warpsmith.storage import service_tables, tables
from warpsmith.storage.database import Database
from warpsmith.storage.tokens import add_token

LIMIT_MILLISECONDS = 300
MOST_GROWTH = 3  # a median of a few milliseconds can double by chance
REQUESTS = 11
START_SECONDS = 400


def addresses(database: Database) -> dict[str, str]:
    """Each page that the database has something for, with the newest of what it shows."""
    lists = ("runs", "jobs", "schedules", "approvals", "workers", "endpoints")
    found = {
        "overview": "/",
        **{n: f"/{n}" for n in (*lists, "new-job", "new-schedule", "sign-in")},
    }
    found |= {"failed-jobs": "/jobs?status=failed", "all-approvals": "/approvals?show=all"}
    found |= {"oldest-runs": "/runs?before=26", "oldest-jobs": "/jobs?before=26"}
    with database.reading() as session:

        def newest(table: type, *conditions: object) -> object:
            return session.scalar(
                select(table).where(*conditions).order_by(table.id.desc()).limit(1)
            )

        if row := newest(tables.ReleaseRow, tables.ReleaseRow.withdrawn.is_(None)):
            found["op"] = links.op(row.name, row.device_kind)
            found["rollback"] = links.op(row.name, row.device_kind, "rollback")
            found["runs-of-an-op"] = links.to("runs", op=row.name, device=row.device_kind)
        with_parent = newest(tables.CandidateRow, tables.CandidateRow.parent.is_not(None))
        if row := with_parent or newest(tables.CandidateRow):
            found["run"] = links.to("runs", row.run_id)
            found["candidate"] = links.to("runs", row.run_id, "candidates", row.digest)
        if row := newest(tables.ExchangeRow):
            found["requests"] = links.to("runs", row.run_id, "requests")
            found["exchange"] = links.to("runs", row.run_id, "requests", row.request["number"])
        if row := newest(service_tables.JobRow):
            found["job"], found["log"] = links.to("jobs", row.id), links.to("jobs", row.id, "log")
        if row := newest(service_tables.ScheduleRow):
            found["schedule"] = links.to("schedules", row.name)
            found["remove-schedule"] = links.to("schedules", row.name, "remove")
        if row := newest(tables.ApprovalRow):
            found["approval"] = links.to("approvals", row.id)
        if row := newest(tables.EndpointRow):
            found["endpoint"] = links.endpoint(row.name, row.device_kind)
    return found


@contextmanager
def service(log: Path, *options: str) -> Iterator[tuple[int, str]]:
    """The real command, on a free port. Gives its process's id and its URL."""
    command = [sys.executable, "-m", "warpsmith", "service", "--port", "0", *options]
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as process,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while not (url := re.search(r"http://127\.0\.0\.1:\d+", log.read_text())):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(log.read_text())
                time.sleep(0.1)
            yield process.pid, url[0]
        finally:
            process.terminate()


def milliseconds(database: Database, folder: Path, token: str) -> dict[str, list[float]]:
    """In a new process, so that the first request for a page finds nothing cached."""
    times: dict[str, list[float]] = {}
    with (
        service(folder / "log", "--jobs", "0") as (_, url),  # so that no schedule starts a search
        httpx.Client(base_url=url, trust_env=False) as client,
    ):
        client.post("/sign-in", data={"token": token}, headers={"Origin": url}, timeout=60)
        for name, address in [*addresses(database).items()] * REQUESTS:
            start = time.perf_counter()
            client.get(address).raise_for_status()
            times.setdefault(name, []).append(1000 * (time.perf_counter() - start))
    return times


def main(kind: str, evaluations: int) -> bool:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pages-")))
        os.environ["WARPSMITH_HOME"] = str(folder)
        os.environ.pop("WARPSMITH_DATABASE_URL", None)
        if kind == "postgresql":
            from benchmarks.postgresql import private_server

            server = stack.enter_context(private_server(is_durable=False))
            os.environ["WARPSMITH_DATABASE_URL"] = server.new_database()
        database = stack.enter_context(closing(Database()))
        token, rounds = add_token(database, "benchmark", "write"), []
        for more in (evaluations, 9 * evaluations):
            fill(database, more)
            with database.transaction() as session:
                if not database.is_sqlite:
                    session.execute(text("ANALYZE"))  # as its autovacuum would, within a minute
                stored = session.scalar(select(func.count(tables.EvaluationRow.id)))
            print(f"{stored:,} evaluations are stored.", flush=True)
            rounds.append(milliseconds(database, folder, token))
    print(f"{'ms':16}{'median':>8}{'worst':>8}{'10x median':>12}{'10x worst':>11}")
    is_met = True
    for name, short in rounds[0].items():
        long = rounds[1][name]
        before, after = statistics.median(short), statistics.median(long)
        print(f"{name:16}{before:8.0f}{max(short):8.0f}{after:12.0f}{max(long):11.0f}")
        is_met &= max(*short, *long) < LIMIT_MILLISECONDS and after < MOST_GROWTH * before
    return is_met


if __name__ == "__main__":
    if sys.argv[1:2] not in (["sqlite"], ["postgresql"]):
        raise SystemExit(__doc__)
    raise SystemExit(not main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 100_000))
