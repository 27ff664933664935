"""Every release of a context, whether it stands or not."""

from collections.abc import Sequence
from typing import Literal

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from warpsmith.errors import UnknownName, suggestion
from warpsmith.storage.database import Database, take_turns
from warpsmith.storage.deployments import Deployment, last_decisions
from warpsmith.storage.events import announce
from warpsmith.storage.figures import share_of_floor, speedup_of
from warpsmith.storage.queries import current_releases, release_from
from warpsmith.storage.records import Release, Route
from warpsmith.storage.service_tables import JobRow
from warpsmith.storage.tables import ReleaseRow, RunRow
from warpsmith.value import Value

State = Literal["current", "superseded", "withdrawn"]


class Standing(Value, frozen=True):
    release: Release
    state: State
    decisions: tuple[Deployment, ...]
    """The last word of each endpoint's gate on a set of releases that held this one."""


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
            raise unknown_release(session, name)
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


def _query(name: str | None, device_kind: str | None) -> "Select[ReleaseRow]":
    given = {"name": name, "device_kind": device_kind}
    query = select(ReleaseRow).filter_by(**{k: v for k, v in given.items() if v is not None})
    return query.order_by(ReleaseRow.name, ReleaseRow.device_kind, ReleaseRow.number)


def unknown_release(session: Session, name: str) -> UnknownName:
    hint = suggestion(name, session.scalars(select(ReleaseRow.name).distinct()))
    return UnknownName(f"{name!r} has no release.{hint} `warpsmith releases` lists them.")
