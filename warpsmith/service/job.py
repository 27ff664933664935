"""What a job's process does. It goes on from whatever an earlier try left in the database."""

from contextlib import closing

from warpsmith.agent.optimize import Optimizer, Outcome
from warpsmith.agent.resume import to_go_on, whole_model
from warpsmith.errors import BadInput, InfraError, NoDevice, NoGpu
from warpsmith.evaluators.evaluation import Task
from warpsmith.service.targets import Target
from warpsmith.storage.jobs import files_of, find_job
from warpsmith.storage.journal import add_run
from warpsmith.storage.leases import Lease, LeasedDatabase, finish, put_back
from warpsmith.storage.queries import find_run
from warpsmith.storage.records import Attempt, Run
from warpsmith.workers.workers import open_workers


class JobProgress:
    def __init__(self, database: LeasedDatabase) -> None:
        self._database = database
        self._activity = ""

    def doing(self, activity: str) -> None:
        if activity != self._activity:
            self._activity = activity
            self._database.log(f"{activity}...")

    def note(self, text: str) -> None:
        self._database.log(text)

    def judged(self, attempt: Attempt) -> None:
        evaluation = attempt.evaluation
        speedups = ", ".join(f"{lead.speedup:.2f}×" for lead in evaluation.leads)
        times = ", ".join(f"{timing.time:,.1f} µs" for timing in evaluation.timings)
        detail = speedups or times or evaluation.reason.partition("\n")[0]
        self._database.log(f"{attempt.candidate.name} is {evaluation.verdict.value}: {detail}")


def perform(lease: Lease) -> None:
    with closing(LeasedDatabase(lease)) as database:
        try:
            if error := _search(database).error:
                raise error
        except (InfraError, NoDevice, NoGpu) as error:  # the runner saw such a device just now
            put_back(database, lease, str(error), is_failure=True)
        except BadInput as error:
            finish(database, lease, "failed", str(error))
        else:
            finish(database, lease, "finished", _summary(_runs(database)))


def _search(database: LeasedDatabase) -> Outcome:
    work, runs = find_job(database, database.lease.job).work, _runs(database)
    progress = JobProgress(database)
    target = Target(work, files_of(database, database.lease.job))
    progress.doing("Starting the workers")
    with open_workers(runs[0].device.kind if runs else work.device) as workers:
        optimizer, device = Optimizer(database, progress, workers=workers), workers.device
        if runs and (bench := whole_model(database, runs)):
            return optimizer.resume_model(bench, {})
        if target.is_model:
            model = target.captured(workers, progress)
            return optimizer.model(model, device.type, work.timeout, target.plan)
        contexts = target.contexts(database, device)
        for context, plan in zip(contexts, target.plans(len(contexts)), strict=True):
            if all(run.task.context.name != context.name for run in runs):
                task = Task.of(context, device.type, work.timeout)
                add_run(database, "optimize", task, device, plan)
        return optimizer.resume(to_go_on(_runs(database), {}, lambda _: None))


def _runs(database: LeasedDatabase) -> list[Run]:
    return [find_run(database, run) for run in find_job(database, database.lease.job).runs]


def _summary(runs: list[Run]) -> str:
    released = [run for run in runs if run.release]
    sentences = [f"Made release {run.release} of {run.task.context.name}." for run in released]
    if len(released) > 1:
        sentences = [f"Made releases for {len(released)} of {len(runs)} ops."]
    if any(run.approval for run in runs):
        sentences.append("New code waits for approval.")
    has_winner = any(run.wins for run in runs)
    return " ".join(sentences) or ("Nothing beat what is released." if has_winner else "No winner.")
