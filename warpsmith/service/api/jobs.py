"""The routes of jobs."""

from typing import Annotated

from fastapi import Body, Query

from warpsmith.service.api.errors import documented
from warpsmith.service.api.replies import Events, Job, Jobs, JobStatus, JobWithFailure
from warpsmith.service.api.routing import (
    LONGEST_PAGE,
    Author,
    Before,
    Limit,
    NameFilter,
    Number,
    Stored,
    new_router,
    page_of,
)
from warpsmith.storage import jobs
from warpsmith.storage.events import events_of
from warpsmith.storage.failures import failure_of
from warpsmith.storage.work import Submission

LARGEST_EVENT = 2**31 - 1  # there are many more events than jobs
EXAMPLES = [
    {"target": "softmax", "device": "H100", "workloads": ["rows=4"]},
    {"target": "norm.py", "own": "mine.py", "files": {"norm.py": "...", "mine.py": "..."}},
]

router = new_router("jobs")


@router.post("", status_code=201)
def submit_job(
    submission: Annotated[Submission, Body(examples=EXAMPLES)], database: Stored, author: Author
) -> Job:
    """Queues a search. The service will run the code in `files`."""
    return Job.model_validate(jobs.add_job(database, submission, author))


@router.get("")
def list_jobs(
    database: Stored,
    status: JobStatus | None = None,
    schedule: NameFilter = None,
    before: Before = None,
    limit: Limit = 50,
) -> Jobs:
    """The newest first."""
    page, following = page_of(jobs.list_jobs(database, status, schedule, before, limit + 1), limit)
    return Jobs(jobs=page, next=following)


@router.get("/{id}", responses=documented(404))
def get_job(id: Number, database: Stored) -> JobWithFailure:
    job = jobs.find_job(database, id)
    failure = failure_of(database, id) if job.status == "failed" else None
    return JobWithFailure.model_validate(dict(job) | {"failure": failure})


@router.get("/{id}/events", responses=documented(404))
def list_events(
    id: Number,
    database: Stored,
    after: Annotated[int, Query(ge=0, le=LARGEST_EVENT, description="The last id seen.")] = 0,
    limit: Limit = LONGEST_PAGE,
) -> Events:
    """The job's log, the oldest first. To follow a job, get it and then its events, in turns."""
    jobs.find_job(database, id)
    return Events(events=events_of(database, id, after, limit))


@router.post("/{id}/cancel", responses=documented(404, 409))
def cancel_job(id: Number, database: Stored, author: Author) -> Job:
    """A queued job ends at once. A running one has `is_cancelling` until it has stopped."""
    return Job.model_validate(jobs.cancel_job(database, id, author))


@router.post("/{id}/retry", status_code=201, responses=documented(404, 409))
def retry_job(id: Number, database: Stored, author: Author) -> Job:
    """Gives a new job, which resumes what this one left unfinished."""
    return Job.model_validate(jobs.retry_job(database, id, author))
