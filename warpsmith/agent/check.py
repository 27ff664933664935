"""A run that judges one file, and releases nothing."""

from warpsmith.agent.progress import Progress
from warpsmith.agent.trials import Trials
from warpsmith.context.source import ContextSource
from warpsmith.evaluators.device import DeviceType
from warpsmith.evaluators.evaluation import Task, Verdict
from warpsmith.kernels.candidate import Candidate
from warpsmith.shipping.recognition import only_falls_back, without_recovery
from warpsmith.storage.database import Database
from warpsmith.storage.journal import Journal, add_run
from warpsmith.storage.plan import Plan
from warpsmith.storage.queries import find_run
from warpsmith.storage.records import Checked, Status
from warpsmith.value import Value
from warpsmith.workers.workers import open_workers, refuse_oversized


class Guard(Value, frozen=True):
    """Whether a checked file is as fast as its owner demands."""

    min_speedup: float
    passed: bool
    reason: str


def check(
    context: ContextSource,
    candidate: Candidate,
    device: DeviceType | None,
    timeout: float,
    database: Database,
    progress: Progress,
) -> Checked:
    candidate = without_recovery(candidate)
    refuse_oversized(context, device)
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


def guard(checked: Checked, candidate: Candidate, min_speedup: float) -> Guard:
    run, speedup = checked.run, checked.speedup
    passed, wanted = False, f"the {min_speedup:g}× that --min-speedup asks for"
    if checked.evaluation.verdict != Verdict.CORRECT or speedup is None:
        reason = f"It was not timed, so it cannot show {wanted}."
    elif min_speedup > 1 and only_falls_back(candidate, run.device.kind, run.task.workloads):
        reason = (
            f"It leaves these workloads to PyTorch on {run.device.kind}, so it cannot show "
            f"{wanted}. Run `warpsmith optimize` on this kind of device, and export again."
        )
    elif speedup < min_speedup:
        reason = f"Its speedup of {speedup:.3f}× is under {wanted}."
    elif min_speedup > 1 and not any(each.lead.wins for each in checked.measured.values()):
        reason = f"Its speedup of {speedup:.3f}× is within the noise, so it cannot show {wanted}."
    else:
        passed, reason = True, f"Its speedup of {speedup:.3f}× meets {wanted}."
    return Guard(min_speedup=min_speedup, passed=passed, reason=reason)
