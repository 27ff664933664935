"""Nsight Compute's view of each built-in op's workloads that stay under 70% of the floor.

python benchmarks/limits.py [OP ...]    # after `warpsmith optimize OP`

Where nothing won, it profiles the fastest kernel that lost.
"""

import sys
from contextlib import closing

from warpsmith.agent.history import History
from warpsmith.context.context import label
from warpsmith.evaluators.device import DeviceType
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.evaluators.profile import Kernel
from warpsmith.kernels.catalog import op_names
from warpsmith.storage.database import Database
from warpsmith.storage.queries import find_run

NEAR_THE_FLOOR = 0.7


def described(kernel: Kernel) -> str:
    counters = kernel.counters.model_dump(exclude_none=True) if kernel.counters else {}
    stall = counters.pop("stall", "unknown")
    shares = "".join(f"{unit} {share:.0%}, " for unit, share in counters.items())
    launch = f"{kernel.time:.1f} µs in {kernel.blocks} blocks of {kernel.threads}"
    return f"  {kernel.name}: {launch}; {shares}stall {stall}"


def report(history: History, position: int, evaluator: Evaluator) -> None:
    workload, baseline = history.task.workloads[position], history.baselines[position]
    title = f"{history.task.context.name} {label(workload.sizes)}"
    floor = history.survey.studies[position].demand.work
    if winner := history.winners.get(position):
        entry, share = winner.entry, floor / winner.lead.time
    elif ranking := history.ranking(position):
        entry, share = ranking[0].entry, floor / baseline.best
        title += f", where {entry.candidate.name} lost"
    else:
        print(f"{title}: no kernel was timed")
        return
    if share < NEAR_THE_FLOOR:
        found = evaluator.profile(history.task.model_copy(update={"workloads": (workload,)}), entry)
        kernels = [kernel for each in found.profiles for kernel in each.kernels]
        print(f"{title}: {share:.0%} of the floor")
        print("\n".join(map(described, kernels)) or f"  {found.reason}", flush=True)


def main(ops: list[str], device: DeviceType = "cuda") -> None:
    database = Database()
    with closing(Evaluator(device)) as evaluator:
        for op in ops or op_names():
            history = History.load(database, find_run(database, op).id)
            for position in range(len(history.baselines)):
                report(history, position, evaluator)


if __name__ == "__main__":
    main(sys.argv[1:])
