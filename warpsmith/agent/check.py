"""A run that judges one file, and releases nothing."""

from warpsmith.agent.progress import Progress
from warpsmith.agent.search import Search
from warpsmith.context.source import ContextSource
from warpsmith.evaluators.device import DeviceType
from warpsmith.evaluators.evaluation import Task
from warpsmith.kernels.candidate import Candidate
from warpsmith.storage.database import Database
from warpsmith.storage.journal import Journal
from warpsmith.storage.queries import find_run
from warpsmith.storage.records import Checked, Status
from warpsmith.workers.workers import open_workers


def check(
    context: ContextSource,
    candidate: Candidate,
    device: DeviceType | None,
    timeout: float,
    database: Database,
    progress: Progress,
) -> Checked:
    progress.doing("Starting the sandbox")
    with open_workers(device, one_is_enough=True) as workers:
        task = Task.of(context, workers.device.type, timeout)
        journal = Journal(database, "check", task, workers.device, model=None)
        search = Search(task, workers, journal, progress)
        status: Status = "failed"
        try:
            measured = search.measure_alone(candidate)
            status = "finished"
        except KeyboardInterrupt:
            status = "interrupted"
            raise
        finally:
            journal.end(status)
    decisive = search.history.failure_of(candidate) or search.history.attempts[0]
    run = find_run(database, journal.run)
    return Checked(run=run, evaluation=decisive.evaluation, measured=measured)
