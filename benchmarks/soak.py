"""One search of many candidates, a third of which crash, hang, exhaust memory or fault the GPU.

    python benchmarks/soak.py cpu|cuda [CANDIDATES]

It prints the memory of all its processes after each round, and fails on a wrong verdict or a
process that is left.
"""

import itertools
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import psutil
import pynvml

from warpsmith import Workload
from warpsmith.agent.history import History
from warpsmith.agent.trials import Trials
from warpsmith.evaluators.device import Device, DeviceType
from warpsmith.evaluators.evaluation import Entry, Task
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import library_kernels, read_target
from warpsmith.storage.database import Database
from warpsmith.storage.journal import Journal, add_run
from warpsmith.storage.plan import Plan
from warpsmith.storage.records import Attempt
from warpsmith.workers.workers import Workers, open_workers

ROUND = 50
TIMEOUT = 4
FAULTS = [
    ("crashed", "cpu cuda", "raise ValueError"),
    ("crashed", "cpu cuda", "ctypes.string_at(0)"),
    (
        "crashed",
        "cpu cuda",
        "subprocess.Popen(['sleep', '999'], start_new_session=True); os.abort()",
    ),
    ("crashed", "cuda", "return x[torch.full((len(x),), 1 << 30, device=x.device)]"),
    ("timeout", "cpu cuda", "while True: pass"),
    ("timeout", "cuda", "torch.cuda._sleep(20_000_000_000); return x.clone()"),
    ("out_of_memory", "cpu cuda", "bytearray(1 << 50)"),
    ("out_of_memory", "cuda", "[x.new_empty(1 << 32) for _ in range(1000)]"),
]


class Quiet:
    def doing(self, activity: str) -> None: ...

    def note(self, text: str) -> None: ...

    def judged(self, attempt: Attempt) -> None: ...


def mixture(count: int, device: DeviceType) -> Iterator[Entry]:
    """Each candidate's name is the verdict that it must get."""
    faults = itertools.cycle(each for each in FAULTS if device in each[1])
    honest = library_kernels("rmsnorm")["triton" if device == "cuda" else "cpp"].source
    if device == "cuda":
        honest += "CONFIGS = [{'parts': 8}]\n"  # too slow to become a finalist
    for number in range(count):
        verdict, source = "correct", honest
        if number % 3 == 0:
            verdict, _, body = next(faults)
            source = f"import ctypes, os, subprocess, torch\ndef run(x, weight):\n    {body}\n"
        yield Entry(
            candidate=Candidate(name=verdict, source=f"{source}N = {number}\n", origin="model")
        )


def misjudged(history: History) -> list[Attempt]:
    return [each for each in history.attempts if each.evaluation.verdict != each.candidate.name]


def family() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def memory(device: Device) -> str:
    sizes = []
    for process in family():
        with suppress(psutil.Error):
            sizes.append(process.memory_info().rss)
    text = f"{len(sizes)} processes, {sum(sizes) >> 20} MiB"
    if device.type == "cuda":
        pynvml.nvmlInit()
        used = pynvml.nvmlDeviceGetMemoryInfo(
            pynvml.nvmlDeviceGetHandleByUUID(device.identity)
        ).used
        text += f", {used >> 20} MiB on the GPU"
    return text


def main(workers: Workers, count: int) -> None:
    sizes = {"tokens": 2048 if workers.device.type == "cuda" else 16, "hidden": 4096}
    task = Task(context=read_target("rmsnorm"), workloads=(Workload(sizes),), timeout=TIMEOUT)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["WARPSMITH_DATABASE_URL"] = f"sqlite:///{folder}/soak.db"
        database = Database()
        run = add_run(database, "optimize", task, workers.device, Plan())
        trials = Trials(workers, Journal(database, run), Quiet())
        trials.measure_baseline()
        entries, start = mixture(count, workers.device.type), time.monotonic()
        while batch := list(itertools.islice(entries, ROUND)):
            trials.judge(batch)
            trials.confirm_leaders()
            seconds, wrongs = time.monotonic() - start, len(misjudged(trials.history))
            print(f"{seconds:.0f} s: {wrongs} wrong verdicts, {memory(workers.device)}", flush=True)
    attempts = trials.history.attempts
    print(
        dict(
            Counter(a.evaluation.verdict.value for a in attempts if a.evaluation.stage == "examine")
        )
    )
    if wrong := misjudged(trials.history):
        sys.exit(
            "\n".join(f"Not {each.candidate.name}: {each.evaluation.reason}" for each in wrong)
        )


def processes_left(before: set[int]) -> list[str]:
    """By the whole machine's list, since a stray would no longer descend from this process."""
    new = (p for p in psutil.process_iter(["cmdline"]) if p.pid not in before)
    return [" ".join(p.info["cmdline"]) for p in new if p.info["cmdline"]]


if __name__ == "__main__":
    earlier = set(psutil.pids())
    with open_workers("cuda" if sys.argv[1] == "cuda" else "cpu") as opened:
        main(opened, int(sys.argv[2]) if sys.argv[2:] else 200)
    left = processes_left(earlier)
    print(f"{len(left)} processes left", *left, sep="\n")
    sys.exit(bool(left))
