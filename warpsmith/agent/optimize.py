"""A whole run, from a context to a release."""

from dataclasses import dataclass

from warpsmith.agent.history import History
from warpsmith.agent.library import Library
from warpsmith.agent.progress import Progress
from warpsmith.agent.proposer import Proposer
from warpsmith.agent.search import Search
from warpsmith.context.source import ContextSource
from warpsmith.errors import WarpsmithError
from warpsmith.evaluators.device import Device, DeviceType
from warpsmith.evaluators.evaluation import Task
from warpsmith.kernels.candidate import Candidate
from warpsmith.shipping.release import next_routes
from warpsmith.storage.database import Database
from warpsmith.storage.journal import Journal
from warpsmith.storage.queries import current_releases, find_run
from warpsmith.storage.records import Release, Run, Status
from warpsmith.workers.workers import open_workers


@dataclass(frozen=True)
class Options:
    device: DeviceType | None
    timeout: float
    own: Candidate | None
    model: str | None
    max_requests: int
    max_tokens: int | None


@dataclass(frozen=True)
class Outcome:
    run: Run
    error: WarpsmithError | None
    """What cut the run short. What it had found by then is kept and released."""


def optimize(
    context: ContextSource, options: Options, database: Database, progress: Progress
) -> Outcome:
    chat = None
    if options.model:
        # Imported here, because the client takes a second to load and a keyless run needs none.
        from warpsmith.agent.chat import Chat
        from warpsmith.agent.model import Model

        chat = Chat(options.model, options.max_tokens)
        chat.greet()
    progress.doing("Starting the workers")
    with open_workers(options.device) as workers:
        task = Task.of(context, workers.device.type, options.timeout)
        journal = Journal(database, "optimize", task, workers.device, options.model)
        search = Search(task, workers, journal, progress)
        proposers: list[Proposer] = [Library(_current(database, task, workers.device), progress)]
        if chat:
            proposers.append(Model(chat, options.max_requests, journal.add_reply, progress))
        status: Status = "failed"
        error = None
        try:
            search.run(options.own, proposers)
            status = "finished"
        except KeyboardInterrupt:
            status = "interrupted"
        except WarpsmithError as caught:
            error = caught
        finally:
            journal.end(status)
            _release(search.history, journal, database)
        progress.doing("Stopping the workers")
    return Outcome(find_run(database, journal.run), error)


def _release(history: History, journal: Journal, database: Database) -> None:
    own = {
        position: own
        for position, own in history.own.items()
        if own.lead.wins and history.examination(own.entry.candidate).is_exportable
    }
    current = _current(database, history.task, history.device)
    if routes := next_routes(find_run(database, journal.run), history.attempts, own, current):
        journal.add_release(routes)


def _current(database: Database, task: Task, device: Device) -> Release | None:
    releases = current_releases(database, task.context.name)
    return next((release for release in releases if release.device.kind == device.kind), None)
