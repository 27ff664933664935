"""`warpsmith jobs`. Nothing at the top may be slow to import."""

from textwrap import shorten
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Exit, Option

from warpsmith.errors import BadInput, InfraError
from warpsmith.terminal.options import Json
from warpsmith.terminal.remote import (
    JobTarget,
    Limit,
    Number,
    connected,
    group,
    moment,
    print_reply,
    print_rows,
    print_workloads,
    say,
    submission_of,
    with_work_options,
)

if TYPE_CHECKING:
    from warpsmith.service.api.replies import Event, Job, JobWithFailure
    from warpsmith.service.client import Client

LONGEST_REASON = 80  # in a list

Follow = Annotated[bool, Option("--follow", help="Print its log until it ends.")]

jobs = group("jobs", "Queue searches on the service at WARPSMITH_URL, and follow them.")


@jobs.command()
@with_work_options
def submit(
    target: JobTarget, follow: Follow = False, as_json: Json = False, **options: Any
) -> None:
    """Queue a search. A file travels with the local modules that it imports."""
    with connected(as_json) as client:
        from warpsmith.service.api.replies import Job

        job = client.send(Job, "jobs", body=submission_of(target, options))
        report_queued(client, job, follow, as_json)


@jobs.command("list")
def list_jobs(
    status: Annotated[
        Literal["queued", "running", "finished", "failed", "cancelled"] | None, Option()
    ] = None,
    schedule: Annotated[str | None, Option(metavar="NAME", help="Only this schedule's.")] = None,
    limit: Limit = 20,
    as_json: Json = False,
) -> None:
    """List the last jobs."""
    with connected(as_json) as client:
        from warpsmith.service.api.replies import Jobs

        found = client.get(Jobs, "jobs", status=status, schedule=schedule, limit=limit).jobs
        if as_json:
            return print_reply(found)
        if not found:
            such = "such " * bool(status or schedule)
            return say(f"There are no {such}jobs. `warpsmith jobs submit TARGET` queues one.")
        rows = (
            (
                *(job.id, job.work.target, job.work.device, job.schedule, _state(job), job.created),
                shorten(job.reason, LONGEST_REASON, placeholder="..."),
            )
            for job in found
        )
        headings = ["Job", "Target", "Device", "Schedule", "Status", "Submitted", "Reason"]
        print_rows(headings, rows, ["Job"])


@jobs.command()
def show(job: Number, as_json: Json = False) -> None:
    """Show a job, and what its runs have found."""
    with connected(as_json) as client:
        from warpsmith.service.api.replies import JobWithFailure

        _print_job(client, client.get(JobWithFailure, "jobs", job), as_json)


@jobs.command()
def follow(job: Number, as_json: Json = False) -> None:
    """Print a job's log until it ends, and then its result. Ctrl-C leaves the job running."""
    with connected(as_json) as client:
        _follow(client, job, as_json)


@jobs.command()
def cancel(job: Number, as_json: Json = False) -> None:
    """Stop a job. What it has found so far is kept."""
    with connected(as_json) as client:
        from warpsmith.service.api.replies import Job

        found = client.send(Job, "jobs", job, "cancel")
        if as_json:
            return print_reply(found)
        say(f"Job {job} is {_state(found)}. `warpsmith jobs retry {job}` resumes it.")


@jobs.command()
def retry(job: Number, follow: Follow = False, as_json: Json = False) -> None:
    """Queue an ended job again, as a new one that resumes what it left unfinished."""
    with connected(as_json) as client:
        from warpsmith.service.api.replies import Job

        report_queued(client, client.send(Job, "jobs", job, "retry"), follow, as_json)


def report_queued(client: "Client", job: "Job", follows: bool, as_json: bool) -> None:
    if follows:
        say(f"Queued job {job.id}.", aside=True)
        return _follow(client, job.id, as_json)
    if as_json:
        print_reply(job)
    else:
        say(f"Queued job {job.id}. `warpsmith jobs follow {job.id}` prints its log.")
    if job.is_unserved:
        say(job.reason, aside=True)


def _follow(client: "Client", number: int, as_json: bool) -> None:
    def show(event: "Event") -> None:
        say(f"{event.created.astimezone():%H:%M:%S} {event.text}", aside=True)

    job = client.follow(number, show, lambda text: say(text, aside=True))
    _print_job(client, job, as_json)
    if job.status != "finished":  # a script must not take a cancelled search for one that was done
        raise Exit((BadInput if job.failure == "invalid_task" else InfraError).exit_status)


def _print_job(client: "Client", job: "JobWithFailure", as_json: bool) -> None:
    from warpsmith.service.api.replies import Run
    from warpsmith.terminal.console import counted, print_json, times

    runs = [client.get(Run, "runs", number) for number in job.runs]
    if as_json:
        results = [run.model_dump(mode="json") for run in runs]
        return print_json(job.model_dump(mode="json") | {"results": results})
    say(f"Job {job.id}, for {job.work.target}: {_state(job)}. {job.reason}".strip())
    origin = f"the schedule {job.schedule}" if job.schedule else job.author
    say(f"Submitted by {origin} at {moment(job.created)}.")
    for run in runs:
        found = [counted(run.candidates, "candidate"), run.speedup and times(run.speedup)]
        found += [run.release and f"release {run.release}", run.cost and f"${run.cost:.2f}"]
        say("")
        say(f"Run {run.id}, {run.name} on {run.device}: {', '.join(str(x) for x in found if x)}.")
        print_workloads(run.workloads)


def _state(job: "Job") -> str:
    return "being cancelled" if job.is_cancelling else job.status
