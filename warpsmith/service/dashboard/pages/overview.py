"""What was gained, and what needs a person."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from statistics import geometric_mean

from fastapi import APIRouter, Request, Response

from warpsmith.service.dashboard.pages.workers import is_starting
from warpsmith.service.dashboard.paging import Cursor, by_position
from warpsmith.service.dashboard.plot import sparkline
from warpsmith.service.dashboard.rendering import TheDatabase, page
from warpsmith.storage.approval_list import waiting_by_op
from warpsmith.storage.endpoints import list_endpoints
from warpsmith.storage.jobs import count_jobs, list_jobs
from warpsmith.storage.overview import OpSummary, list_ops, trends
from warpsmith.storage.row import now
from warpsmith.storage.runners import live_runners

OPS_ON_A_PAGE = 50
TREND_LENGTH = 12
MOST_NOTED = 3  # of one sort of trouble; its own page has the rest
FAILURE_IS_NEWS = timedelta(days=1)

router = APIRouter()


@dataclass(frozen=True)
class DeviceSummary:
    ops: int
    faster: int
    speedup: float
    """An op without a winner counts as 1."""
    best: OpSummary
    of_floor: float | None

    @classmethod
    def of(cls, ops: Sequence[OpSummary]) -> "DeviceSummary":
        speedups = [op.speedup for op in ops]
        shares = [op.release.of_floor for op in ops if op.release and op.release.of_floor]
        return cls(
            ops=len(ops),
            faster=sum(speedup > 1 for speedup in speedups),
            speedup=geometric_mean(speedups),
            best=max(ops, key=lambda op: op.speedup),
            of_floor=geometric_mean(shares) if shares else None,
        )


@router.get("/")
def overview(
    request: Request, database: TheDatabase, find: str = "", start: Cursor = None
) -> Response:
    by_kind: dict[str, list[OpSummary]] = defaultdict(list)
    for op in (every := list_ops(database)):
        by_kind[op.device_kind].append(op)
    words = find.casefold().split()
    found = [
        op for op in every if all(w in f"{op.name} {op.device_kind}".casefold() for w in words)
    ]
    found.sort(key=lambda op: (-len(by_kind[op.device_kind]), op.device_kind, -op.speedup, op.name))
    ops = by_position(found, start, OPS_ON_A_PAGE)
    speedups = trends(database, [op.release.id for op in ops.rows if op.release], TREND_LENGTH)
    failed = list_jobs(database, "failed", limit=MOST_NOTED)
    endpoints = list_endpoints(database)
    runners = live_runners(database)
    problems = {offer.node: offer.problem for r in runners for offer in r.offers if offer.problem}
    problems |= {r.name: r.problem for r in runners if r.problem and not is_starting(r)}
    return page(
        request,
        "overview.html",
        ops=ops,
        find=find,
        approvals=waiting_by_op(database),
        devices={kind: DeviceSummary.of(each) for kind, each in by_kind.items()},
        trends={release: (each, sparkline(each)) for release, each in speedups.items() if each[1:]},
        open_jobs=count_jobs(database),
        unserved=[job for job in list_jobs(database, "queued") if job.is_unserved][:MOST_NOTED],
        failed=[job for job in failed if job.ended and now() - job.ended < FAILURE_IS_NEWS],
        refusing=[e for e in endpoints if e.last and e.last.outcome == "refused"][:MOST_NOTED],
        problems=list(problems.items())[:MOST_NOTED],
    )
