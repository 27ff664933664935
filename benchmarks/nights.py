"""Searches the same op night after night, and counts the releases. There should be one.

    python benchmarks/nights.py [OP] [--nights 6] [--upgrade-after 3] [--device cpu|cuda]

Each night is a real keyless run, in a database of its own. The upgrade is only a new label among
the device's versions, on a night when traffic has left all but the first workload.
"""

import argparse
import os
import tempfile
from contextlib import closing

os.environ["OMP_WAIT_POLICY"] = "PASSIVE"

from warpsmith.agent.campaign import Campaign
from warpsmith.agent.provider.courier import Courier
from warpsmith.evaluators.evaluation import Task
from warpsmith.kernels.catalog import read_target
from warpsmith.storage.database import Database
from warpsmith.storage.journal import add_run
from warpsmith.storage.plan import Plan
from warpsmith.storage.queries import current_release, find_run
from warpsmith.storage.records import Attempt
from warpsmith.workers.workers import Workers, open_workers


class Progress:
    def doing(self, activity: str) -> None: ...

    def note(self, text: str) -> None:
        print(f"  {text}")

    def judged(self, attempt: Attempt) -> None:
        for lead in attempt.evaluation.leads:
            figures = f"{lead.speedup:.2f}x, at least {lead.lower_bound:.2f}x"
            print(f"  workload {lead.workload}, {attempt.evaluation.config}: {figures}")


def night(database: Database, workers: Workers, task: Task) -> None:
    run = add_run(database, "optimize", task, workers.device, Plan())
    campaign = Campaign(database, workers, Courier(database, print), Progress())
    campaign.carry_on([find_run(database, run)])
    release = current_release(database, task.context.name, workers.device.kind)
    runs = [r.entry.config if r.entry else r.runs for r in release.routes] if release else []
    outcome = campaign.error or f"release {release and release.number} stands: {runs}"
    print(f"Night {run}, {find_run(database, run).seconds:.0f} s: {outcome}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("op", nargs="?", default="cross_entropy")
    parser.add_argument("--nights", type=int, default=6)
    parser.add_argument("--upgrade-after", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    task = Task.of(read_target(options.op), options.device, 120)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["WARPSMITH_DATABASE_URL"] = f"sqlite:///{folder}/nights.db"
        with (
            closing(Database()) as database,
            open_workers(options.device, one_is_enough=True) as workers,
        ):
            for number in range(options.nights):
                tonight = task
                if number == options.upgrade_after:
                    versions = workers.device.versions | {"driver": "upgraded"}
                    workers.device = workers.device.model_copy(update={"versions": versions})
                    tonight = task.model_copy(update={"workloads": task.workloads[:1]})
                night(database, workers, tonight)


if __name__ == "__main__":
    main()
