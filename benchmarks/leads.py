"""Sets a Triton kernel against itself on a GPU, where the true lead is known.

python benchmarks/leads.py [TIES]
"""

import sys
from contextlib import closing

from warpsmith import Workload
from warpsmith.context.tensor import Sizes
from warpsmith.evaluators.evaluation import Entry, Task
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import library_kernels, read_target

KERNEL = library_kernels("cross_entropy")["triton"].source
SMALL, LARGE = ({"rows": rows, "vocab": 32000} for rows in (4096, 16384))
PINNING = KERNEL.replace('-float("inf"))', '-float("inf"), eviction_policy="evict_last")')
# One row in 25 is done twice, long after it has left the cache. At LARGE, their tail adds 1% more.
SLOWER = (
    KERNEL.replace("tl.program_id(0).to(tl.int64)", "tl.program_id(0).to(tl.int64) % rows")
    .replace("loss, vocab,", "loss, rows, vocab,")
    .replace("[(rows,)]", "[(rows + rows // 25,)]")
)


def report(
    evaluator: Evaluator, name: str, finalist: str, own: str, sizes: Sizes, tries: int
) -> None:
    """`own` joins the baseline, as a user's kernel does."""
    task = Task(context=read_target("cross_entropy"), workloads=(Workload(sizes),), timeout=120)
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
    report(evaluator, "5% faster", KERNEL, SLOWER, LARGE, 3)
    report(evaluator, "Pinning its input in L2", PINNING, KERNEL, SMALL, 1)
    report(evaluator, "The same code", KERNEL, KERNEL, SMALL, ties)


if __name__ == "__main__":
    with closing(Evaluator("cuda")) as opened:
        main(opened, int(sys.argv[1]) if sys.argv[1:] else 50)
