"""A page of runs, in four queries and without their evaluations."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Select, func, select

from warpsmith.context.context import Workload
from warpsmith.evaluators.evaluation import overall_speedup
from warpsmith.storage.database import Database
from warpsmith.storage.owner import is_gone
from warpsmith.storage.records import Command, Status
from warpsmith.storage.tables import CandidateRow, ReleaseRow, RunRow, WinnerRow
from warpsmith.value import Value


class RunSummary(Value, frozen=True):
    id: int
    name: str
    device_kind: str
    command: Command
    status: Status
    started: datetime
    seconds: float
    model: str | None
    candidates: int
    speedup: float | None
    """None without a winner."""
    release: int | None


def list_runs(
    database: Database, op: tuple[str, str] | None, before: int | None, limit: int
) -> list[RunSummary]:
    """The newest first. `op` is a name and a kind of device, and `before` an id."""
    query = select(RunRow)
    if op:
        query = query.filter_by(name=op[0], device_kind=op[1])
    if before is not None:
        query = query.where(RunRow.id < before)
    return _summaries(database, query, limit)


def runs_among(database: Database, ids: Sequence[int]) -> list[RunSummary]:
    return _summaries(database, select(RunRow).where(RunRow.id.in_(ids)), len(ids))


def _summaries(database: Database, query: "Select[RunRow]", limit: int) -> list[RunSummary]:
    with database.reading() as session:
        rows = session.scalars(query.order_by(RunRow.id.desc()).limit(limit)).all()
        ids = [row.id for row in rows]
        counts = select(CandidateRow.run_id, func.count()).where(CandidateRow.run_id.in_(ids))
        candidates = dict(session.execute(counts.group_by(CandidateRow.run_id)).all())
        made = select(ReleaseRow.run_id, ReleaseRow.number).where(ReleaseRow.run_id.in_(ids))
        releases = dict(session.execute(made.order_by(ReleaseRow.number)).all())
        wins: dict[int, dict[int, float]] = defaultdict(dict)
        won = select(WinnerRow.id, WinnerRow.run_id, WinnerRow.workload, WinnerRow.speedup)
        for _, run, workload, speedup in sorted(
            session.execute(won.where(WinnerRow.run_id.in_(ids)))
        ):
            wins[run][workload] = speedup
        return [
            RunSummary.model_validate(
                {
                    "id": row.id,
                    "name": row.name,
                    "device_kind": row.device_kind,
                    "command": row.command,
                    "status": "killed" if _was_killed(row) else row.status,
                    "started": row.created,
                    "seconds": row.seconds,
                    "model": row.plan["model"],
                    "candidates": candidates.get(row.id, 0),
                    "speedup": _speedup(row, wins[row.id]) if wins[row.id] else None,
                    "release": releases.get(row.id),
                }
            )
            for row in rows
        ]


def _was_killed(row: RunRow) -> bool:
    return row.status == "running" and is_gone(row.owner)


def _speedup(row: RunRow, wins: dict[int, float]) -> float:
    workloads = [Workload(**each) for each in row.task["workloads"]]
    return overall_speedup([wins.get(n, 1.0) for n in range(len(workloads))], workloads)
