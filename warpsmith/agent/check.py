"""A run that judges one file, and releases nothing."""

from warpsmith.agent.progress import Progress
from warpsmith.agent.trials import Trials
from warpsmith.context.source import ContextSource
from warpsmith.evaluators.device import DeviceType
from warpsmith.evaluators.evaluation import Task
from warpsmith.kernels.candidate import Candidate
from warpsmith.storage.database import Database
from warpsmith.storage.journal import Journal, add_run
from warpsmith.storage.plan import Plan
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
        journal = Journal(database, add_run(database, "check", task, workers.device, Plan()))
        trials = Trials(workers, journal, progress)
        status: Status = "failed"
        try:
            measured = trials.measure_alone(candidate)
            status = "finished"
        except KeyboardInterrupt:
            status = "interrupted"
            raise
        finally:
            journal.end(status)
    run = find_run(database, journal.run)
    return Checked(run=run, evaluation=trials.history.decisive(candidate), measured=measured)
