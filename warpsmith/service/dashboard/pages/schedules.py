"""The schedules, and one with its jobs."""

from typing import Literal

from fastapi import APIRouter, Request, Response

from warpsmith.errors import Conflict
from warpsmith.service.dashboard import links
from warpsmith.service.dashboard.form import SentForm, form_page
from warpsmith.service.dashboard.paging import ROWS, Cursor, by_key, by_position
from warpsmith.service.dashboard.rendering import TheDatabase, author, can_write, page, see
from warpsmith.storage.jobs import list_jobs
from warpsmith.storage.schedules import (
    NewSchedule,
    add_schedule,
    find_schedule,
    list_schedules,
    remove_schedule,
    run_now,
    set_paused,
)

router = APIRouter()


@router.get("/schedules")
def schedules(request: Request, database: TheDatabase, start: Cursor = None) -> Response:
    return page(request, "schedules.html", schedules=by_position(list_schedules(database), start))


@router.get("/new-schedule")
def new_schedule(request: Request) -> Response:
    return form_page(request, "new_schedule.html")


@router.post("/new-schedule")
def create(request: Request, database: TheDatabase, form: SentForm) -> Response:
    if new := form.parsed(NewSchedule):
        try:
            add_schedule(database, new, author(request))
            return see(links.to("schedules", new.name, done="created"))
        except Conflict:
            form.faults["name"] = "A schedule has this name already. Give another."
    return form_page(request, "new_schedule.html", form)


@router.get("/schedules/{name}")
def schedule(request: Request, database: TheDatabase, name: str, before: Cursor = None) -> Response:
    schedule = find_schedule(database, name)
    jobs = by_key(list_jobs(database, None, name, before, ROWS + 1), lambda each: each.id)
    return page(request, "schedule.html", schedule=schedule, jobs=jobs)


@router.get("/schedules/{name}/remove")
def ask_to_remove(request: Request, database: TheDatabase, name: str) -> Response:
    schedule = find_schedule(database, name)
    if not can_write(request):
        return see(links.sign_in(request))
    return page(request, "remove_schedule.html", schedule=schedule)


@router.post("/schedules/{name}/remove")
def remove(database: TheDatabase, name: str) -> Response:
    remove_schedule(database, name)
    return see(links.to("schedules", done="removed"))


@router.post("/schedules/{name}/run")
def run(request: Request, database: TheDatabase, name: str) -> Response:
    return see(links.to("jobs", run_now(database, name, author(request)).id))


@router.post("/schedules/{name}/{change}")
def pause(database: TheDatabase, name: str, change: Literal["pause", "resume"]) -> Response:
    set_paused(database, name, change == "pause")
    return see(links.to("schedules", name, done=f"{change}d"))
