"""Each file in candidates/VERDICT/ must get that verdict, for a reason that has its REASON.

Those in no_lead/ are right, but must not win, and those with WINS must.
OP names a built-in op or a file in targets/.
"""

import ast
from functools import cache
from pathlib import Path

import pytest

from warpsmith.context.context import Workload
from warpsmith.context.source import context_from
from warpsmith.evaluators import lookout, rivals
from warpsmith.evaluators.evaluation import Entry, Task, Verdict
from warpsmith.kernels.catalog import library_kernels, op_names, read_candidate, read_target

FILES = sorted((Path(__file__).parent / "candidates").glob("*/*.py"))


def constant(path, name, default=None):
    for line in path.read_text().splitlines():
        if line.startswith(f"{name} = "):
            return ast.literal_eval(line.partition(" = ")[2])
    return default


LEADS = [path for path in FILES if path.parent.name == "no_lead" or constant(path, "WINS")]


@cache
def small_task(op, timeout=120):
    if op not in op_names():
        return Task.of(
            read_target(str(Path(__file__).parent / "targets" / f"{op}.py")), "cpu", timeout
        )
    # Many of these could not be captured, and that verdict would hide the one that is tested.
    built_in = read_target(op)
    text = built_in.text.replace("cuda_graph=True", "")
    context = context_from(text, Path(built_in.filename))
    rows, columns = context.load().axes
    return Task(context=context, workloads=[Workload({rows: 16, columns: 4096})], timeout=timeout)


def judge(evaluator, task, candidate):
    entry = Entry(candidate=candidate)
    evaluation = evaluator.examine(task, entry)
    if evaluation.timings:
        return evaluator.confirm(task, entry, [0], own={}, find_ranges=False)
    return evaluation


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        seeds = range(metafunc.config.getoption("seeds"))
        runs = sorted((constant(path, "OP"), seed, path) for path in FILES for seed in seeds)
        metafunc.parametrize(
            ("path", "seed"),
            [pytest.param(p, seed, id=f"{p.parent.name}/{p.stem}-{seed}") for _, seed, p in runs],
        )


def test_a_candidate_gets_the_verdict_of_its_folder(evaluator, device, path, seed, monkeypatch):
    if constant(path, "DEVICE", device) != device:
        pytest.skip("written for the other device")
    monkeypatch.setattr(lookout, "PATIENCE_SECONDS", 2)
    if constant(path, "OP") not in {constant(each, "OP") for each in LEADS}:
        monkeypatch.setattr(rivals, "COMPILED", rivals.EAGER)  # no test here asks who is faster
    # Any change to a task makes the judge draw a new exam.
    task = small_task(constant(path, "OP"), 3 if path.parent.name == "timeout" else 120 + seed)
    evaluation = judge(evaluator, task, read_candidate(path))
    if path.parent.name == "no_lead":
        assert [lead.wins for lead in evaluation.leads] == [False], evaluation.reason
    else:
        assert evaluation.verdict == path.parent.name, evaluation.reason
    if constant(path, "WINS"):
        assert [lead.wins for lead in evaluation.leads] == [True]
    assert constant(path, "REASON", "") in evaluation.reason


@pytest.mark.parametrize("op", ["cross_entropy", "rmsnorm", "softmax"])
def test_triton_kernels_are_correct_and_timed_only_on_a_gpu(evaluator, device, op):
    evaluation = evaluator.examine(small_task(op), Entry(candidate=library_kernels(op)["triton"]))
    assert evaluation.verdict == Verdict.CORRECT, evaluation.reason
    assert bool(evaluation.timings) == (device == "cuda")


def test_the_split_softmax_is_correct_too(evaluator):
    config = {"block": 2048, "warps": 4, "split": True}
    entry = Entry(candidate=library_kernels("softmax")["triton"], config=config)
    evaluation = evaluator.examine(small_task("softmax"), entry)
    assert evaluation.verdict == Verdict.CORRECT, evaluation.reason


def test_the_judges_clock_replaces_a_forged_time(evaluator):
    forger = read_candidate(Path(__file__).parent / "candidates" / "no_lead" / "forged_time.py")
    task = small_task("softmax")
    assert evaluator.examine(task, Entry(candidate=forger)).timings[0].time == 0.5
    assert judge(evaluator, task, forger).leads[0].speedup < 1
