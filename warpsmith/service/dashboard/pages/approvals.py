"""New code from a model, beside what it would replace."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fastapi import APIRouter, Request, Response

from warpsmith.kernels.candidate import Candidate
from warpsmith.service.dashboard import links
from warpsmith.service.dashboard.code import Line, diff, lines_of
from warpsmith.service.dashboard.paging import ROWS, Cursor, Number, by_key
from warpsmith.service.dashboard.rendering import TheDatabase, author, page, see
from warpsmith.service.dashboard.workloads import Comparison, rows_of
from warpsmith.storage.approval_list import approval_summaries
from warpsmith.storage.approvals import Approval, approve, decline, find_approval
from warpsmith.storage.figures import speedup_of
from warpsmith.storage.overview import standing_release
from warpsmith.storage.queries import find_release
from warpsmith.storage.records import Route
from warpsmith.storage.routes import serving

router = APIRouter(prefix="/approvals")


@dataclass(frozen=True)
class NewCode:
    candidate: Candidate
    lines: Sequence[Line]
    replaces: Candidate | None
    changes: Sequence[Line]


@router.get("")
def approvals(
    request: Request,
    database: TheDatabase,
    show: Literal["waiting", "all"] = "waiting",
    before: Cursor = None,
) -> Response:
    found = approval_summaries(database, None if show == "all" else show, before, ROWS + 1)
    return page(request, "approvals.html", approvals=by_key(found, lambda each: each.id), show=show)


@router.get("/{number}")
def approval(request: Request, database: TheDatabase, number: Number) -> Response:
    found = find_approval(database, number)
    name, kind, new = found.name, found.device_kind, found.new_routes
    if found.state == "waiting":
        current = standing_release(database, name, kind)
        stood = current.number if current else 0
    else:
        stood = max((route.waits_after or 0 for route in new), default=0)
    standing = find_release(database, name, kind, stood)
    routes = standing.routes if standing else ()
    return page(
        request,
        "approval.html",
        approval=found,
        standing=standing,
        standing_speedup=speedup_of(routes),
        rows=list(map(Comparison.of, new)),
        workloads=len(rows_of(found.routes)),
        new_code=[_new_code(found, each, routes) for each in found.candidates],
    )


@router.post("/{number}/{decision}")
def decide(
    request: Request, database: TheDatabase, number: Number, decision: Literal["approve", "decline"]
) -> Response:
    (approve if decision == "approve" else decline)(database, number, author(request))
    return see(links.to("approvals", number, done=f"{decision}d"))


def _new_code(approval: Approval, candidate: Candidate, standing: Sequence[Route]) -> NewCode:
    served = (r for r in approval.new_routes if r.entry and r.entry.candidate == candidate)
    # The reference may have changed since, and its axes with it.
    same_axes = approval.new_routes[0].workload.sizes.keys()
    standing = [route for route in standing if route.workload.sizes.keys() == same_axes]
    rivals = (serving(standing, route.workload.sizes) for route in served)
    old = next((rival.entry.candidate for rival in rivals if rival and rival.entry), None)
    changes = diff(old.source, candidate.source) if old else []
    return NewCode(candidate, lines_of(candidate.source), old, changes)
