"""Makes an earlier release the current one."""

import shlex
from collections.abc import Collection, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from warpsmith.errors import BadInput, UnknownName
from warpsmith.storage.database import Database
from warpsmith.storage.queries import release_from
from warpsmith.storage.records import Release, Route
from warpsmith.storage.releases import locked_releases, unknown_release
from warpsmith.storage.routes import is_same_route, routes_in, upgrade
from warpsmith.storage.row import now
from warpsmith.storage.tables import ReleaseRow, RunRow
from warpsmith.value import Value


class Rollback(Value, frozen=True):
    name: str
    device_kind: str
    current: Release | None
    """What stands now."""
    withdrawn: tuple[int, ...]
    is_restored: bool
    """Whether the current release had been withdrawn."""
    warnings: tuple[str, ...] = ()
    """Sentences on why what stands now may not work on the workers as they are today."""


def roll_back(
    database: Database, name: str, to: int | None = None, device: str | None = None
) -> Rollback:
    """Makes release `to` the current one, or none for 0. By default, the one that stood before.

    `device` is a kind, or cpu or cuda. It is needed where the name has releases on several.
    """
    with database.transaction() as session:
        if not (rows := locked_releases(session, name)):
            raise unknown_release(session, name)
        kind = _chosen_kind(name, rows, device)
        rows = [row for row in rows if row.device_kind == kind]
        by_number = {row.number: row for row in rows}
        standing = [row.number for row in rows if not row.withdrawn]
        listing = f"`warpsmith releases {shlex.quote(name)}` lists them."
        if to is None and not standing:
            raise BadInput(
                f"Every release of {name} on {kind} is withdrawn already. "
                f"--to NUMBER restores one, and {listing}"
            )
        if to is None:
            to = [0, *standing][-2]
        if to and to not in by_number:
            raise UnknownName(f"{name} has no release {to} on {kind}. {listing}")
        withdrawn = tuple(number for number in standing if number > to)
        for number in withdrawn:
            by_number[number].withdrawn = now()
        if current := by_number.get(to):
            current.withdrawn = None
        return Rollback(
            name=name,
            device_kind=kind,
            current=release_from(current) if current else None,
            withdrawn=withdrawn,
            is_restored=bool(to) and to not in standing,
            warnings=_warnings(session, current, rows) if current else (),
        )


def _warnings(session: Session, row: ReleaseRow, rows: Sequence[ReleaseRow]) -> tuple[str, ...]:
    """A later release may have carried a route on, and been told the last word on it."""
    later = [route for each in rows[rows.index(row) :] for route in routes_in(release_from(each))]
    kernels = [route for route in routes_in(release_from(row)) if route.entry]
    latest = [
        max((each for each in later if is_same_route(each, route)), key=_rechecked_by)
        for route in kernels
    ]
    warnings = [f"Run {_rechecked_by(r)} found: {r.fault}" for r in latest if r.fault]
    runs = select(RunRow.device).filter_by(name=row.name).order_by(RunRow.id.desc())
    today = next(each for each in session.scalars(runs) if each["kind"] == row.device_kind)
    if stale := [r for r in kernels if r.verified_under != today["versions"]]:
        change = upgrade(stale[0].verified_under or {}, today["versions"])
        warnings.append(f"Since release {row.number} was verified, {change}.")
    ending = "The next run judges its kernels again, and takes out those that fail or lose."
    return (*warnings, ending) if warnings else ()


def _rechecked_by(route: Route) -> int:
    return route.recheck.run if route.recheck else 0


def _chosen_kind(name: str, rows: Collection[ReleaseRow], device: str | None) -> str:
    types = {row.device_kind: row.run.device["type"] for row in rows}
    if device in types:
        return device
    fitting = [kind for kind, type_ in types.items() if device in (None, type_)]
    if len(fitting) == 1:
        return fitting[0]
    options = " or ".join(f"--device {shlex.quote(kind)}" for kind in fitting or types)
    if fitting:
        raise BadInput(f"{name} has releases on several kinds of device. Give {options}.")
    raise UnknownName(f"{name} has no release on {device!r}. Give {options}.")
