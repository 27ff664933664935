"""Judges a kernel on a KernelBench problem that fills much of a GPU, and reports the memory used.

    python benchmarks/large.py PROBLEM.py [CANDIDATE.py]

Without a candidate, the problem's own model is judged.
"""

import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import pynvml
import torch

from warpsmith.evaluators.evaluation import Entry, Task
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import read_target

GIB = 1 << 30


def watch(identity: str, used: list[int]) -> None:
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByUUID(identity)
    while True:
        used.append(pynvml.nvmlDeviceGetMemoryInfo(handle).used)
        time.sleep(0.01)


def main(evaluator: Evaluator, problem: Path, candidate: Path | None) -> None:
    source = candidate.read_text() if candidate else f"{problem.read_text()}\nModelNew = Model\n"
    entry = Entry(candidate=Candidate(name="kernel", source=source, origin="user"))
    task = Task.of(read_target(problem), "cuda", timeout=300)
    used: list[int] = []
    threading.Thread(target=watch, args=(evaluator.device().identity, used), daemon=True).start()
    torch.cuda.reset_peak_memory_stats()
    for stage in (evaluator.examine, lambda *given: evaluator.confirm(*given, [0], {}, False)):
        evaluation = stage(task, entry)
        print(f"{evaluation.verdict} after {evaluation.seconds:.0f} s: {evaluation.reason}")
        for lead in evaluation.leads:
            print(f"{lead.time:.0f} us, against {lead.baseline.best:.0f}")
        print(
            f"At most {torch.cuda.max_memory_allocated() / GIB:.1f} GiB in the judge's tensors, "
            f"and {max(used) / GIB:.1f} GiB on the whole card",
            flush=True,
        )


if __name__ == "__main__":
    with closing(Evaluator("cuda")) as opened:
        main(opened, Path(sys.argv[1]), Path(sys.argv[2]) if sys.argv[2:] else None)
