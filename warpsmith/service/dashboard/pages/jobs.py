"""The queue, and one job with its log."""

from fastapi import APIRouter, Request, Response

from warpsmith.service.dashboard import links
from warpsmith.service.dashboard.form import SentForm, form_page
from warpsmith.service.dashboard.paging import ROWS, Cursor, Number, Page, by_key
from warpsmith.service.dashboard.rendering import TheDatabase, author, page, see
from warpsmith.storage.events import events_of, last_events
from warpsmith.storage.jobs import (
    JobStatus,
    add_job,
    cancel_job,
    count_jobs,
    find_job,
    list_jobs,
    retry_job,
)
from warpsmith.storage.run_list import runs_among
from warpsmith.storage.work import Submission

EVENTS_ON_A_PAGE = 200

router = APIRouter()


@router.get("/jobs")
def jobs(
    request: Request, database: TheDatabase, status: JobStatus | None = None, before: Cursor = None
) -> Response:
    found = by_key(list_jobs(database, status, None, before, ROWS + 1), lambda each: each.id)
    return page(request, "jobs.html", jobs=found, status=status, counts=count_jobs(database))


@router.get("/new-job")
def new_job(request: Request) -> Response:
    return form_page(request, "new_job.html")


@router.post("/new-job")
def submit(request: Request, database: TheDatabase, form: SentForm) -> Response:
    if submission := form.parsed(Submission):
        return see(links.to("jobs", add_job(database, submission, author(request)).id))
    return form_page(request, "new_job.html", form)


@router.get("/jobs/{number}")
def job(request: Request, database: TheDatabase, number: Number, before: Cursor = None) -> Response:
    job = find_job(database, number)
    ids = [run for run in reversed(job.runs) if before is None or run < before][: ROWS + 1]
    events = last_events(database, number, EVENTS_ON_A_PAGE + 1)
    return page(
        request,
        "job.html",
        job=job,
        runs=by_key(runs_among(database, ids), lambda each: each.id),
        events=events[-EVENTS_ON_A_PAGE:],
        has_earlier=len(events) > EVENTS_ON_A_PAGE,
    )


@router.get("/jobs/{number}/log")
def log(request: Request, database: TheDatabase, number: Number, after: Cursor = None) -> Response:
    job = find_job(database, number)
    found = events_of(database, number, after or 0, EVENTS_ON_A_PAGE + 1)
    events = by_key(found, lambda each: each.id, EVENTS_ON_A_PAGE)
    return page(request, "log.html", job=job, events=Page(events.rows, "after", events.following))


@router.post("/jobs/{number}/cancel")
def cancel(request: Request, database: TheDatabase, number: Number) -> Response:
    cancel_job(database, number, author(request))
    return see(links.to("jobs", number))


@router.post("/jobs/{number}/retry")
def retry(request: Request, database: TheDatabase, number: Number) -> Response:
    return see(links.to("jobs", retry_job(database, number, author(request)).id))
