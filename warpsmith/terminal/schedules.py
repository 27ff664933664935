"""`warpsmith schedules`. Nothing at the top may be slow to import."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from warpsmith.terminal.jobs import Follow, report_queued
from warpsmith.terminal.options import Json
from warpsmith.terminal.remote import (
    JobTarget,
    connected,
    group,
    moment,
    print_reply,
    print_rows,
    say,
    submission_of,
    with_work_options,
)

if TYPE_CHECKING:
    from warpsmith.service.api.replies import Schedule

Name = Annotated[str, Argument(help="The schedule's.")]

schedules = group("schedules", "Have the service queue a job again and again.")


@schedules.command()
@with_work_options
def add(
    name: Name,
    target: JobTarget,
    cron: Annotated[str, Option(help="When, as in '0 3 * * *' for every night at three.")],
    zone: Annotated[str, Option(help="The time zone of --cron, such as Europe/Berlin.")] = "UTC",
    replace: Annotated[
        bool, Option("--replace", help="Take the place of a schedule of that name.")
    ] = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Add a schedule. It keeps the target's files as they are now."""
    with connected(as_json) as client:
        from warpsmith.service.api.replies import Schedule

        body = submission_of(target, options) | {"name": name, "cron": cron, "zone": zone}
        path, method = ([name], "PUT") if replace else ([], "POST")
        _report(client.send(Schedule, "schedules", *path, body=body, method=method), as_json)


@schedules.command("list")
def list_schedules(as_json: Json = False) -> None:
    """List the schedules."""
    with connected(as_json) as client:
        from warpsmith.service.api.replies import Schedules

        found = client.get(Schedules, "schedules").schedules
        if as_json:
            return print_reply(found)
        if not found:
            return say("There are no schedules. `warpsmith schedules add` makes one.")
        rows = (
            (
                *(each.name, each.work.target, each.work.device, each.cron, each.zone),
                each.due or "paused",
                each.last_job and f"{each.last_job.id}, {each.last_job.status}",
            )
            for each in found
        )
        print_rows(["Name", "Target", "Device", "Cron", "Zone", "Next", "Last job"], rows)


@schedules.command()
def pause(name: Name, as_json: Json = False) -> None:
    """Queue no more of its jobs. One that is going goes on."""
    with connected(as_json) as client:
        from warpsmith.service.api.replies import Schedule

        _report(client.send(Schedule, "schedules", name, "pause"), as_json)


@schedules.command()
def resume(name: Name, as_json: Json = False) -> None:
    """End a pause. The times that it missed are not caught up."""
    with connected(as_json) as client:
        from warpsmith.service.api.replies import Schedule

        _report(client.send(Schedule, "schedules", name, "resume"), as_json)


@schedules.command()
def run(name: Name, follow: Follow = False, as_json: Json = False) -> None:
    """Queue its job now."""
    with connected(as_json) as client:
        from warpsmith.service.api.replies import Job

        report_queued(client, client.send(Job, "schedules", name, "run"), follow, as_json)


@schedules.command()
def remove(name: Name, as_json: Json = False) -> None:
    """Remove a schedule. Its jobs and releases stay."""
    with connected(as_json) as client:
        from warpsmith.terminal.console import print_json

        client.delete("schedules", name)
        if as_json:
            return print_json({"name": name})
        say(f"Removed the schedule {name}.")


def _report(schedule: "Schedule", as_json: bool) -> None:
    if as_json:
        return print_reply(schedule)
    state = f"is next due at {moment(schedule.due)}" if schedule.due else "is paused"
    say(f"The schedule {schedule.name} {state}.")
