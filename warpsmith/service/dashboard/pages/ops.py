"""One op on one kind of device: what stands, what stood before, and the way back."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from warpsmith.errors import Conflict, UnknownName, suggestion
from warpsmith.evaluators.evaluation import overall_speedup
from warpsmith.service.dashboard import links
from warpsmith.service.dashboard.charts import release_trend, roofline
from warpsmith.service.dashboard.code import lines_of
from warpsmith.service.dashboard.download import download
from warpsmith.service.dashboard.paging import Cursor, by_key
from warpsmith.service.dashboard.rendering import TheDatabase, can_write, page, see
from warpsmith.service.dashboard.workloads import Comparison, rows_of
from warpsmith.storage.approval_list import waiting_by_op
from warpsmith.storage.database import Database
from warpsmith.storage.figures import share_of_floor, speedup_of
from warpsmith.storage.overview import ReleaseSummary, list_ops, list_releases, standing_release
from warpsmith.storage.queries import current_releases, find_release
from warpsmith.storage.records import Release
from warpsmith.storage.releases import releases_to_export
from warpsmith.storage.rollback import roll_back
from warpsmith.storage.run_list import list_runs
from warpsmith.storage.run_parts import Limits, limits_of
from warpsmith.storage.summaries import release_summaries

RELEASES_ON_A_PAGE = 10
RELEASES_IN_THE_TREND = 30
LAST_RUNS = 5
MOST_SURVEYS = 3  # that are read for the roofline; each may hold megabytes of compiled code

router = APIRouter(prefix="/ops/{name}")


@router.get("")
def op(
    request: Request,
    database: TheDatabase,
    name: str,
    device: str = "",
    release: Cursor = None,
    kernel: str = "",
    before: Cursor = None,
) -> Response:
    if not (runs := list_runs(database, (name, device), None, LAST_RUNS)):
        return see(links.op(name, _some_kind(database, name, device)))
    current = standing_release(database, name, device)
    number = release or (current and current.number)
    shown = _release(database, name, device, number) if number else None
    recent = list_releases(database, name, device, None, RELEASES_IN_THE_TREND)
    listed = list_releases(database, name, device, before, RELEASES_ON_A_PAGE + 1)
    return page(
        request,
        "op.html",
        name=name,
        device=device,
        current=current,
        release=shown,
        releases=by_key(listed, lambda each: each.number, RELEASES_ON_A_PAGE),
        trend=release_trend(recent) if recent else None,
        runs=runs,
        approval=waiting_by_op(database).get((name, device)),
        **(_details(database, shown, kernel) if shown else {}),
    )


@router.get("/download")
def exported_file(database: TheDatabase, name: str) -> Response:
    if not release_summaries(database, name, limit=1):
        raise UnknownName(f"{name!r} has no release to download. Submit a job for it.")
    releases = current_releases(database, name) or [
        each for each in releases_to_export(database) if each.context.name == name
    ]
    return download(releases)


@router.get("/rollback")
def ask_to_roll_back(
    request: Request, database: TheDatabase, name: str, device: str, to: Cursor = None
) -> Response:
    current = standing_release(database, name, device)
    target: ReleaseSummary | None = None
    if to is None and current:
        target = standing_release(database, name, device, before=current.number)
    elif to:
        target = next(iter(list_releases(database, name, device, to + 1, 1)), None)
        if not target or target.number != to:
            raise _no_release(name, device, to)
    if target == current:
        raise Conflict(f"That is how {name} stands already, so there is nothing to roll back.")
    if not can_write(request):
        return see(links.sign_in(request))
    return page(request, "rollback.html", name=name, device=device, current=current, target=target)


@router.post("/rollback")
def rollback(
    request: Request,
    database: TheDatabase,
    name: str,
    device: str,
    to: Annotated[int, Form(ge=0)],
    seen: Annotated[int, Form()],
) -> Response:
    """`seen` is the release that the person meant to withdraw."""
    current = standing_release(database, name, device)
    if (number := current.number if current else 0) not in (seen, to):
        raise Conflict(f"The releases of {name} have changed meanwhile. Look at them again.")
    if number != to and (done := roll_back(database, name, to, device)).warnings:
        return page(request, "rolled_back.html", done=done)
    return see(links.op(name, device, done="rolled-back"))


def _details(database: Database, release: Release, digest: str) -> dict[str, object]:
    rows = rows_of(release.routes)
    kernels = {r.entry.candidate.digest: r.entry.candidate for r in release.routes if r.entry}
    chosen = kernels.get(digest) or next(iter(kernels.values()), None)
    over_eager = [(row.over_eager, row.workload) for row in rows]
    return {
        "rows": rows,
        "speedup": speedup_of(release.routes),
        "over_eager": overall_speedup(*zip(*over_eager, strict=True)) if rows else None,
        "of_floor": share_of_floor(release.routes),
        "roofline": roofline(_with_limits(database, release, rows)),
        "kernels": kernels,
        "kernel": chosen,
        "source": lines_of(chosen.source) if chosen else (),
    }


def _with_limits(
    database: Database, release: Release, rows: Sequence[Comparison]
) -> list[tuple[Comparison, Limits]]:
    """A route may come from an earlier release, whose run surveyed its workload."""
    name, kind = release.context.name, release.device.kind
    found: dict[int, Limits] = {}
    for each in list_releases(database, name, kind, release.number + 1, MOST_SURVEYS):
        if len(found) < len(rows):
            for limits in limits_of(database, each.run_id, release.context.fingerprint):
                same = (n for n, row in enumerate(rows) if row.workload.sizes == limits.sizes)
                found = dict.fromkeys(same, limits) | found
    return [(rows[position], found[position]) for position in sorted(found)]


def _release(database: Database, name: str, device: str, number: int) -> Release:
    if release := find_release(database, name, device, number):
        return release
    raise _no_release(name, device, number)


def _no_release(name: str, device: str, number: int) -> UnknownName:
    return UnknownName(f"{name} has no release {number} on {device}. Its page lists them.")


def _some_kind(database: Database, name: str, asked: str) -> str:
    """For an address without a device: the one of the op's last run."""
    ops = list_ops(database)
    if not (same := [each for each in ops if each.name == name]):
        hint = suggestion(name, (each.name for each in ops))
        raise UnknownName(f"No run has been for {name!r}.{hint} The overview lists the ops.")
    if asked:
        raise UnknownName(f"{name} has had no run on {asked!r}. The overview lists its devices.")
    return max(same, key=lambda each: each.last_run).device_kind
