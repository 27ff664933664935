"""The routes of schedules."""

from typing import Annotated

from fastapi import Body

from warpsmith.service.api.errors import documented
from warpsmith.service.api.replies import Job, Schedule, Schedules
from warpsmith.service.api.routing import Author, Name, Stored, new_router
from warpsmith.serving.access import Refusal
from warpsmith.storage import schedules
from warpsmith.storage.schedules import NewSchedule

EXAMPLE = {"name": "nightly", "target": "softmax", "cron": "0 3 * * *", "zone": "Europe/Berlin"}
New = Annotated[NewSchedule, Body(examples=[EXAMPLE])]

router = new_router("schedules")


@router.post("", status_code=201, responses=documented(409))
def add_schedule(new: New, database: Stored, author: Author) -> Schedule:
    return Schedule.model_validate(schedules.add_schedule(database, new, author))


@router.get("")
def list_schedules(database: Stored) -> Schedules:
    return Schedules(schedules=schedules.list_schedules(database))


@router.get("/{name}", responses=documented(404))
def get_schedule(name: Name, database: Stored) -> Schedule:
    return Schedule.model_validate(schedules.find_schedule(database, name))


@router.put("/{name}")
def replace_schedule(name: Name, new: New, database: Stored, author: Author) -> Schedule:
    """Adds it if there is none. One that is replaced keeps its jobs, and its pause."""
    if new.name != name:
        message = f"name: The path says {name!r}, and the body {new.name!r}. Give one name."
        raise Refusal(message, 422, "name", "invalid")
    return Schedule.model_validate(schedules.add_schedule(database, new, author, replace=True))


@router.delete("/{name}", status_code=204, responses=documented(404))
def remove_schedule(name: Name, database: Stored) -> None:
    """Its jobs stay, and one that is going goes on."""
    schedules.remove_schedule(database, name)


@router.post("/{name}/pause", responses=documented(404))
def pause_schedule(name: Name, database: Stored) -> Schedule:
    return Schedule.model_validate(schedules.set_paused(database, name, True))


@router.post("/{name}/resume", responses=documented(404))
def resume_schedule(name: Name, database: Stored) -> Schedule:
    """The times that passed during the pause are not caught up."""
    return Schedule.model_validate(schedules.set_paused(database, name, False))


@router.post("/{name}/run", status_code=201, responses=documented(404, 409))
def run_schedule(name: Name, database: Stored, author: Author) -> Job:
    """Queues its job now, unless the last one has not ended."""
    return Job.model_validate(schedules.run_now(database, name, author))
