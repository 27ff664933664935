import subprocess
import sys

import pytest

from warpsmith.evaluators import lookout
from warpsmith.evaluators.evaluation import Entry, Task
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import read_target

NEIGHBOUR = """
import select, sys, torch
x = torch.randn(2048, 2048, device="cuda")
(x @ x).sum().item()
print(flush=True)
sys.stdin.readline()
while not select.select([sys.stdin], [], [], 0)[0]:
    (x @ x @ x).sum().item()
"""


@pytest.mark.parametrize(
    ("bits", "word"), [(0x20, "hot"), (0x41, "hot"), (0x80, "power supply"), (0x8, "hardware")]
)
def test_a_throttled_gpu_is_named(bits, word):
    assert word in lookout.slowdown(bits)


def test_idle_clocks_and_set_clocks_are_no_slowdown():
    assert lookout.slowdown(0x1 | 0x2 | 0x100) is None


def test_a_busy_neighbour_stops_the_timing_and_an_idle_one_does_not(
    evaluator, device, context_file, monkeypatch
):
    if device == "cpu":
        pytest.skip("only a GPU is watched")
    monkeypatch.setattr(lookout, "PATIENCE_SECONDS", 1)
    task = Task.of(read_target(context_file()), "cpu", 60)
    entry = Entry(candidate=Candidate(name="k", source="run = lambda x: x.tanh()", origin="user"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", NEIGHBOUR], **pipes) as neighbour:
        neighbour.stdout.readline()
        assert evaluator.examine(task, entry).verdict == "correct"
        neighbour.stdin.write(b"\n")
        evaluation = evaluator.examine(task, entry)
    assert evaluation.verdict == "infra_error"
    assert "another process is using the GPU" in evaluation.reason
