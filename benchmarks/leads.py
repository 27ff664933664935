"""Sets a Triton kernel against itself on a GPU, where the true lead is known.

python benchmarks/leads.py [TIES]
"""

import sys
from contextlib import closing

from warpsmith import Workload
from warpsmith.evaluators.evaluation import Entry, Task
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import library_kernels, read_target

KERNEL = library_kernels("cross_entropy")["triton"].source
SIZES = {"rows": 4096, "vocab": 32000}
PINNING = KERNEL.replace('-float("inf"))', '-float("inf"), eviction_policy="evict_last")')
# One row in twenty is done twice, long after it has left the cache.
SLOWER = (
    KERNEL.replace("tl.program_id(0).to(tl.int64)", "tl.program_id(0).to(tl.int64) % rows")
    .replace("loss, vocab,", "loss, rows, vocab,")
    .replace("[(rows,)]", "[(rows + rows // 20,)]")
)


def report(evaluator: Evaluator, name: str, finalist: str, own: str, tries: int) -> None:
    """`own` joins the baseline, as a user's kernel does."""
    task = Task(context=read_target("cross_entropy"), workloads=(Workload(SIZES),), timeout=120)
    entry, rival = (
        Entry(candidate=Candidate(name=name, source=source, origin="user"))
        for source in (finalist, own)
    )
    leads = []
    for _ in range(tries):
        evaluation = evaluator.confirm(task, entry, [0], {0: rival}, find_ranges=False)
        if not evaluation.leads:
            sys.exit(f"{evaluation.verdict}: {evaluation.reason}")
        leads += evaluation.leads
    speedups = sorted(lead.speedup for lead in leads)
    print(
        f"{name}: {sum(lead.wins for lead in leads)} wins in {tries}, from {speedups[0]:.3f} to "
        f"{speedups[-1]:.3f} at {leads[0].time:.1f} us",
        flush=True,
    )


def main(evaluator: Evaluator, ties: int) -> None:
    report(evaluator, "The same code", KERNEL, KERNEL, ties)
    report(evaluator, "Pinning its input in L2", PINNING, KERNEL, 1)
    report(evaluator, "5% faster", KERNEL, SLOWER, 3)


if __name__ == "__main__":
    with closing(Evaluator("cuda")) as opened:
        main(opened, int(sys.argv[1]) if sys.argv[1:] else 50)
