"""How throughput grows with devices: the real pool on a multi-node Ray, with sleeping evaluators.

Usage: python benchmarks/scaling.py [EVALUATIONS_FOR_EACH_DEVICE]

Each case opens a pool and judges two batches. "Cold" runs from before `open_workers` to the end of
the first, so it counts joining Ray and starting every worker. "Warm" is the second. Starting and
probing the nodes happens once in their lives, and is never counted. A simulated worker imports no
torch, and so starts sooner than a real one.
"""

import sys
import time
from contextlib import closing
from typing import NamedTuple

from simulated import simulated_cluster

from warpsmith.evaluators.evaluation import Entry, Task, Verdict
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import read_target
from warpsmith.workers.offers import watch_offers
from warpsmith.workers.pipeline import judge_all
from warpsmith.workers.workers import Workers, open_workers

SECONDS = 2.0
NODES, GPUS = 4, 4
FOR_THE_DRIVER = 2000
PADDING = "# a kernel is some 4 kB of source\n" * 120


class Rate(NamedTuple):
    cold: float
    warm: float


def judge(workers: Workers, task: Task, count: int) -> int:
    """Gives the number of devices that took part."""
    entries = [
        Entry(candidate=Candidate(name=f"k{n}", source=f"{PADDING}run = {n}\n", origin="user"))
        for n in range(count)
    ]
    judged = list(judge_all(workers, "examine", task, entries))
    assert sorted(e.candidate.name for e, _ in judged) == sorted(e.candidate.name for e in entries)
    assert all(evaluation.verdict == Verdict.CORRECT for _, evaluation in judged)
    return len({evaluation.reason for _, evaluation in judged})


def measure(kind: str, task: Task, count: int) -> Rate:
    start = time.monotonic()
    with open_workers(kind) as workers:
        judge(workers, task, count)
        middle = time.monotonic()
        devices = judge(workers, task, count)
        rate = Rate(count / (middle - start), count / (time.monotonic() - middle))
    print(
        f"{devices:2} devices, {count} evaluations a batch: "
        f"{rate.cold:.3f} a second cold, {rate.warm:.3f} warm",
        flush=True,
    )
    return rate


def measure_the_driver(kind: str, task: Task) -> None:
    with open_workers(kind) as workers:
        judge(workers, task, 10)
        start, used = time.monotonic(), time.process_time()
        judge(workers, task, FOR_THE_DRIVER)
        wall, cpu = time.monotonic() - start, time.process_time() - used
    print(
        f"An evaluation that takes no time, with its build: {1000 * cpu / FOR_THE_DRIVER:.2f} ms "
        f"of the driver's CPU, and {1000 * wall / FOR_THE_DRIVER:.2f} ms by the clock"
    )


def main(each: int = 30) -> None:
    task = Task.of(read_target("rmsnorm"), "cuda", 60)
    with simulated_cluster() as cluster:
        cluster.add(gpus=1, seconds=SECONDS, kind="Lone")
        cluster.add(gpus=1, seconds=0, kind="Instant")
        for _ in range(NODES):
            cluster.add(gpus=GPUS, seconds=SECONDS, kind="Many")
        with closing(watch_offers()) as offers:
            next(offers)
        one, many = measure("Lone", task, each), measure("Many", task, each * NODES * GPUS)
        print(
            f"{NODES * GPUS} devices against 1: {many.warm / one.warm:.2f} times warm, "
            f"{many.cold / one.cold:.2f} times cold"
        )
        measure_the_driver("Instant", task)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
