"""With no probe counted as small, those of a tiny problem are kept like those of a real one."""

import gc
import weakref
from pathlib import Path

import pytest

from warpsmith.evaluators import exam, memory
from warpsmith.evaluators.evaluation import Entry, Task
from warpsmith.evaluators.machine import describe_device
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import read_target

PROBLEM = Path(__file__).parent / "targets" / "norm_problem.py"


@pytest.fixture(autouse=True)
def no_probe_is_small(monkeypatch):
    monkeypatch.setattr(exam, "KEPT_ELEMENTS", 0)


def drawn_once(cases):
    first = list(cases.probes())
    return [a is b for a, b in zip(first, cases.probes(), strict=True)]


def new_exam():
    return exam.Exam(Task.of(read_target(PROBLEM), "cpu", 10), describe_device("cpu"))


def test_probes_are_kept_until_room_is_needed():
    cases = new_exam()
    assert set(drawn_once(cases)) == {True}
    assert cases.make_room()
    assert set(drawn_once(cases)) == {False}
    assert not cases.make_room()


@pytest.mark.parametrize("share", ["SPARE_SHARE", "LARGE_SHARE"])
def test_none_is_kept_where_memory_is_short(monkeypatch, share):
    monkeypatch.setattr(memory, share, 0)
    assert set(drawn_once(new_exam())) == {False}


@pytest.mark.parametrize(("share", "drawn"), [(0.25, 10), (0, 1)])
def test_only_probes_that_will_be_kept_are_drawn_ahead(monkeypatch, share, drawn):
    cases, draws, draw = new_exam(), [], exam.draw_case
    monkeypatch.setattr(memory, "SPARE_SHARE", share)
    monkeypatch.setattr(exam, "draw_case", lambda *given: draws.append(1) or draw(*given))
    cases.draw_ahead()
    assert len(draws) == drawn


def test_a_problem_is_tried_with_two_sets_of_weights():
    cases = new_exam()
    assert len({case.inputs[1].sum().item() for case in cases.probes()}) == 2
    assert len({(case.seed, case.inputs[1].data_ptr()) for case in cases.probes()}) == 2


def test_a_shortage_of_memory_counts_only_once_the_judge_has_made_room(
    evaluator, context_file, monkeypatch
):
    freed, make_room = [], exam.Exam.make_room
    monkeypatch.setattr(exam.Exam, "make_room", lambda e: freed.append(make_room(e)) or freed[-1])
    attempts, probes = [], exam.Exam.probes
    monkeypatch.setattr(exam.Exam, "probes", lambda e: attempts.append(len(freed)) or probes(e))
    task = Task.of(read_target(context_file()), "cpu", 60)
    source = "def run(x):\n    return x.new_empty(1 << 50)\n"
    entry = Entry(candidate=Candidate(name="k", source=source, origin="user"))
    assert evaluator.examine(task, entry).verdict == "out_of_memory"
    assert (freed, attempts) == ([True], [0, 1])


def test_a_problem_can_forget_the_weights_of_its_last_call():
    context = read_target(PROBLEM).load()
    inputs = new_exam().workloads[0].inputs
    context.reference(*inputs)
    weight = weakref.ref(inputs[1])
    del inputs
    gc.collect()
    assert weight() is not None
    context.forget_weights()
    assert weight() is None


@pytest.mark.parametrize(
    ("words", "is_shortage"),
    [
        ("CUDA error: out of memory", True),
        ("Triton Error [CUDA]: out of memory", True),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("out of resource: shared memory", False),
    ],
)
def test_a_shortage_is_known_by_each_of_its_names(words, is_shortage):
    assert memory.is_out_of_memory(RuntimeError(words)) == is_shortage
