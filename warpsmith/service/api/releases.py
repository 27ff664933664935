"""The routes of releases."""

from pydantic import Field

from warpsmith.service.api.errors import documented
from warpsmith.service.api.replies import Release, Releases, Rollback
from warpsmith.service.api.routing import (
    Before,
    Limit,
    Name,
    NameFilter,
    Stored,
    new_router,
    page_of,
)
from warpsmith.storage import releases, rollback
from warpsmith.storage.summaries import release_summaries
from warpsmith.storage.work import Count, Line
from warpsmith.value import Value

router = new_router("releases")


class Destination(Value, frozen=True):
    to: Count = Field(
        description="The release that is to stand, even a withdrawn one; 0 for none.",
        strict=True,  # or `false` would withdraw them all
    )
    device: Line | None = Field(None, description="Needed if it has releases on several kinds.")


@router.get("")
def list_releases(
    database: Stored,
    name: NameFilter = None,
    state: releases.State | None = None,
    before: Before = None,
    limit: Limit = 50,
) -> Releases:
    """The newest first."""
    page, following = page_of(release_summaries(database, name, state, before, limit + 1), limit)
    found = [Release(**dict(each), device=each.device_kind, run=each.run_id) for each in page]
    return Releases(releases=found, next=following)


@router.post("/{name}/rollback", responses=documented(404))
def roll_back(name: Name, destination: Destination, database: Stored) -> Rollback:
    """Withdraws the releases after `to`. Sending it twice does no more than sending it once."""
    done = rollback.roll_back(database, name, destination.to, destination.device)
    return Rollback(
        name=done.name,
        device=done.device_kind,
        release=done.current.number if done.current else None,
        withdrawn=done.withdrawn,
        warnings=done.warnings,
    )
