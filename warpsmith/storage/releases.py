"""Every release of a context, whether it stands or not, and rolling back among them."""

import shlex
from collections.abc import Collection, Sequence
from typing import Literal

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from warpsmith.errors import BadInput, UnknownName, suggestion
from warpsmith.storage.database import Database, take_turns
from warpsmith.storage.deployments import Deployment, last_decisions
from warpsmith.storage.events import announce
from warpsmith.storage.figures import share_of_floor, speedup_of
from warpsmith.storage.queries import current_releases, release_from
from warpsmith.storage.records import Release, Route
from warpsmith.storage.routes import is_same_route, routes_in, upgrade
from warpsmith.storage.row import now
from warpsmith.storage.service_tables import JobRow
from warpsmith.storage.tables import ReleaseRow, RunRow
from warpsmith.value import Value

State = Literal["current", "superseded", "withdrawn"]


class Standing(Value, frozen=True):
    release: Release
    state: State
    decisions: tuple[Deployment, ...]
    """The last word of each endpoint's gate on a set of releases that held this one."""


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


def all_releases(
    database: Database, name: str | None = None, device_kind: str | None = None
) -> list[Release]:
    """By name, kind of device and number."""
    with database.reading() as session:
        return list(map(release_from, session.scalars(_query(name, device_kind))))


def standing_by_number(database: Database, device_kind: str) -> dict[str, dict[int, bool]]:
    """For each name, whether each release stands. Cheap enough to ask every second."""
    query = select(ReleaseRow.name, ReleaseRow.number, ReleaseRow.withdrawn)
    found: dict[str, dict[int, bool]] = {}
    with database.reading() as session:
        for name, number, withdrawn in session.execute(query.filter_by(device_kind=device_kind)):
            found.setdefault(name, {})[number] = withdrawn is None
    return found


def releases_to_export(database: Database) -> list[Release]:
    """The current ones, and one without kernels for each name that has none left.

    Its earlier export would otherwise stay as it is, with the kernel that was rolled back.
    """
    current = current_releases(database)
    gone = {r.context.name: r for r in map(_without_kernels, all_withdrawn(database))}
    return [*current, *gone.values()]


def all_withdrawn(database: Database) -> list[Release]:
    """The releases of the names that have none standing on any device, the newest last."""
    standing = select(ReleaseRow.name).where(ReleaseRow.withdrawn.is_(None))
    query = select(ReleaseRow).where(ReleaseRow.name.not_in(standing)).order_by(ReleaseRow.id)
    with database.reading() as session:
        return list(map(release_from, session.scalars(query)))


def _without_kernels(release: Release) -> Release:
    routes = (Route(workload=route.workload, runs="eager") for route in release.routes)
    unique = {tuple(route.workload.sizes.items()): route for route in routes}
    return release.model_copy(update={"routes": tuple(unique.values())})


def standings(database: Database, name: str | None = None) -> list[Standing]:
    releases = all_releases(database, name)
    if name is not None and not releases:
        with database.reading() as session:
            raise _unknown(session, name)
    decisions = last_decisions(database)
    current = {(r.context.name, r.device.kind): r.number for r in releases if not r.withdrawn}
    found = []
    for release in releases:
        line = (release.context.name, release.device.kind)
        state: State = "current" if current.get(line) == release.number else "superseded"
        found.append(
            Standing(
                release=release,
                state="withdrawn" if release.withdrawn else state,
                decisions=tuple(decisions.get((*line, release.number), ())),
            )
        )
    return found


def roll_back(
    database: Database, name: str, to: int | None = None, device: str | None = None
) -> Rollback:
    """Makes release `to` the current one, or none for 0. By default, the one that stood before.

    `device` is a kind, or cpu or cuda. It is needed where the name has releases on several.
    """
    with database.transaction() as session:
        if not (rows := locked_releases(session, name)):
            raise _unknown(session, name)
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


def locked_releases(
    session: Session, name: str, device_kind: str | None = None
) -> Sequence[ReleaseRow]:
    """A rollback and a new release take turns."""
    take_turns(session, f"releases {name}")
    return session.scalars(_query(name, device_kind)).all()


def locked_run(session: Session, id: int) -> RunRow:
    """Every writer locks in one order: the job, its run, and then the releases."""
    job = select(RunRow.job_id).filter_by(id=id).scalar_subquery()
    session.execute(select(JobRow.id).where(JobRow.id == job).with_for_update())
    return session.get_one(RunRow, id, with_for_update=True, populate_existing=True)


def append_release(
    session: Session, run: RunRow, routes: Sequence[Route], remarks: Sequence[str] = ()
) -> int:
    """Gives its number. The run must be from `locked_run`."""
    rows = locked_releases(session, run.name, run.device["kind"])
    row = ReleaseRow(
        name=run.name,
        device_kind=run.device["kind"],
        number=rows[-1].number + 1 if rows else 1,
        run_id=run.id,
        routes=[route.model_dump(mode="json") for route in routes],
        speedup=speedup_of(routes),
        of_floor=share_of_floor(routes),
    )
    session.add(row)
    text = f"Release {row.number} of {row.name} on {row.device_kind}: {row.speedup:.2f}×."
    details = {"name": row.name, "device": row.device_kind, "release": row.number}
    text = " ".join([text, *remarks])
    announce(session, run.job_id, "release", text, **details, speedup=row.speedup)
    return row.number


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


def _query(name: str | None, device_kind: str | None) -> "Select[ReleaseRow]":
    given = {"name": name, "device_kind": device_kind}
    query = select(ReleaseRow).filter_by(**{k: v for k, v in given.items() if v is not None})
    return query.order_by(ReleaseRow.name, ReleaseRow.device_kind, ReleaseRow.number)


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


def _unknown(session: Session, name: str) -> UnknownName:
    hint = suggestion(name, session.scalars(select(ReleaseRow.name).distinct()))
    return UnknownName(f"{name!r} has no release.{hint} `warpsmith releases` lists them.")
