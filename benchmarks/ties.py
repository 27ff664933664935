"""Enters the baseline's own code as a candidate, again and again. Every win is a false one.

python benchmarks/ties.py cpu|cuda [TRIES]
"""

import sys
from contextlib import closing

from warpsmith.evaluators.device import DeviceType
from warpsmith.evaluators.evaluation import Entry, Task
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.evaluators.rivals import COMPILE_MODES
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import read_target


def main(device: DeviceType, tries: int) -> None:
    task = Task.of(read_target("softmax"), device, timeout=600)
    task = task.model_copy(update={"workloads": task.workloads[:1]})
    with closing(Evaluator(device)) as evaluator:
        [baseline] = evaluator.baseline(task).baselines
        function = task.context.function
        if baseline.best != baseline.eager:
            function = f"torch.compile({function}, mode={COMPILE_MODES[device]!r})"
        source = f"{task.context.reference}\nrun = {function}\n"
        entry = Entry(candidate=Candidate(name="baseline_again", source=source, origin="user"))
        leads = []
        for _ in range(tries):
            evaluation = evaluator.confirm(task, entry, [0], own={}, find_ranges=False)
            if not evaluation.leads:
                sys.exit(f"{evaluation.verdict}: {evaluation.reason}")
            leads += evaluation.leads
    speedups = sorted(lead.speedup for lead in leads)
    wins = sum(lead.wins for lead in leads)
    print(f"{wins} wins in {tries}; speedups from {speedups[0]:.3f} to {speedups[-1]:.3f}")


if __name__ == "__main__":
    main("cuda" if sys.argv[1] == "cuda" else "cpu", int(sys.argv[2]) if sys.argv[2:] else 50)
