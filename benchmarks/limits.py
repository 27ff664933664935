"""Nsight Compute's view of each built-in op's winners that stay under 70% of the floor.

python benchmarks/limits.py [OP ...]    # after `warpsmith optimize OP`
"""

import sys
from contextlib import closing

from warpsmith.context.context import label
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


def main(ops: list[str]) -> None:
    database = Database()
    with closing(Evaluator("cuda")) as evaluator:
        for run in (find_run(database, op) for op in ops or op_names()):
            for position, winner in sorted(run.winners.items()):
                if (share := winner.lead.baseline.floor / winner.lead.time) < NEAR_THE_FLOOR:
                    workload = run.task.workloads[position]
                    task = run.task.model_copy(update={"workloads": (workload,)})
                    found = evaluator.profile(task, winner.entry)
                    print(f"{task.context.name} {label(workload.sizes)}: {share:.0%} of the floor")
                    kernels = [kernel for each in found.profiles for kernel in each.kernels]
                    print("\n".join(map(described, kernels)) or f"  {found.reason}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
