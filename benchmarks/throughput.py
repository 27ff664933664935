"""How many new Triton candidates and configurations a GPU judges, compiling included.

python benchmarks/throughput.py
"""

import itertools
import sys
import time
from collections.abc import Sequence

from warpsmith.evaluators.evaluation import Entry, Task, Verdict
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import library_kernels, read_target
from warpsmith.workers.pipeline import Stage, judge_all
from warpsmith.workers.workers import Workers, open_workers

CANDIDATES = 32
# No two of these compile to the same kernel.
CONFIGS = [
    {"per_thread": per_thread, "parts": parts}
    for per_thread, parts in itertools.product((4, 8, 16, 32, 64, 128), (1, 2, 4, 8, 16))
]


def variant(number: int) -> Candidate:
    """The library's RMSNorm, under another name for its kernel."""
    source = library_kernels("rmsnorm")["triton"].source.replace("_rmsnorm", f"_rmsnorm{number}")
    return Candidate(name=f"variant{number}", source=source, origin="model")


def per_second(workers: Workers, stage: Stage, task: Task, entries: Sequence[Entry]) -> float:
    start = time.monotonic()
    for _, evaluation in judge_all(workers, stage, task, entries):
        if evaluation.verdict != Verdict.CORRECT:
            sys.exit(f"{evaluation.verdict}: {evaluation.reason}")
    return len(entries) / (time.monotonic() - start)


def main(workers: Workers) -> None:
    task = Task.of(read_target("rmsnorm"), "cuda", timeout=120)
    entries = [Entry(candidate=variant(number)) for number in range(CANDIDATES + 2)]
    per_second(workers, "examine", task, entries[:2])  # draws the exam, and loads the sandboxes
    rate = per_second(workers, "examine", task, entries[2:])
    print(f"{workers.device.kind}: {60 * rate:.0f} candidates a minute", flush=True)
    tuned = [Entry(candidate=each.candidate, config=c) for each in entries[:2] for c in CONFIGS]
    print(f"{per_second(workers, 'tune', task, tuned):.1f} configurations a second", flush=True)


if __name__ == "__main__":
    with open_workers("cuda") as opened:
        main(opened)
