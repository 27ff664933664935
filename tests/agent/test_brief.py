from contextlib import closing

import pytest

from warpsmith.agent.brief import as_text, brief
from warpsmith.agent.precedents import precedents
from warpsmith.agent.techniques import notes_for, strategies_for
from warpsmith.evaluators.evaluation import Entry, Lead
from warpsmith.storage.database import Database
from warpsmith.storage.exchange import Move
from warpsmith.storage.journal import Journal, add_run
from warpsmith.storage.records import Route

CPU = {"type": "cpu", "languages": ("cpp",)}


def test_the_brief_holds_the_task_the_device_and_the_baseline(story, context_file):
    path = context_file(more="constraints=Constraints(deterministic=True), hints='A hint.'")
    text = as_text(brief(story(target=path), None, ()))
    for part in (
        "return x.tanh()",
        "A hint.",
        "the same bits",
        "1.0e-03 at most",
        "100 multiprocessors, 227 KiB of shared memory",
        "3,000 GB/s",
        "400 TFLOP/s in tf32 (tensor cores)",
        "Triton 3.6.0",
        "The floor is 10.0 µs, set by memory",
        "60.0 µs: softmax_kernel (aten::softmax)",
        "def triton_fused()",
        "**Online reductions.**",
    ):
        assert part in text


def test_the_model_is_told_just_the_constraints_that_are_set(story, context_file):
    path = context_file(more="constraints=Constraints(batch_invariant='rows', peak_memory=0)")
    text = as_text(brief(story(target=path), None, ()))
    assert "must not depend on the size of `rows`" in text
    assert "may allocate 0 bytes" in text
    assert "the same bits" not in text


def test_a_repair_shows_the_failure_and_remembers_the_rest(story):
    history = story()
    history.tried("fast", 50)
    history.tried("broken", verdict="crashed")
    wrong = history.tried("wrong", verdict="incorrect", reason="the last column\nis off")
    text = as_text(brief(history, Move(kind="repair", parent=wrong.digest), ()))
    assert "- fast: 2.00× the baseline. Its idea: The idea of fast." in text
    assert "- broken: crashed. a reason for broken." in text
    assert wrong.source in text
    assert "wrong: incorrect. the last column\nis off." in text
    assert "return fast" not in text


@pytest.mark.parametrize(
    ("situation", "shown", "left_out"),
    [
        ({}, "Bandwidth", "Split-K and Stream-K"),
        ({"work": {"product": 1}}, "fp32 accuracy on tensor cores", "Convolutions"),
        (
            {"work": {"convolution": 1}, "ops": ("conv_transpose2d", "add")},
            "Transposed convolutions",
            "Bandwidth",
        ),
        (
            {"work": {"product": 1}, "device": {"architecture": "sm_80"}},
            "Tensor-core tiles",
            "TMA and persistent kernels",
        ),
        ({"device": CPU}, "On a CPU", "Triton's limits"),
    ],
)
def test_notes_follow_the_bottleneck_and_the_architecture(
    story, context_file, situation, shown, left_out
):
    history = story(target=context_file(), **situation)
    assert {shown, left_out} & set(notes_for(history)) == {shown}
    assert len(strategies_for(history)) >= 3


def test_a_language_that_the_constraints_bar_is_not_offered(story, context_file):
    history = story(target=context_file(more="constraints=Constraints(languages=('triton',))"))
    assert "CUDA C++" not in as_text(brief(history, None, ()))


def test_the_nearest_winners_come_from_the_releases_and_the_library(story, context_file):
    def nearest(body, **situation):
        history = story(target=context_file(body), **situation)
        return [each.candidate.name for each in precedents(history, database)]

    earlier = story(target=context_file("return (x @ x.T).relu()", name="earlier"))
    times = {"time": 50, "lower_bound": 1.9, "wall": 1, "baseline_wall": 1}
    lead = Lead(workload=0, baseline=earlier.baselines[0], evidence="clock", **times)
    entry = Entry(candidate=earlier.tried("product_kernel", 50))
    with closing(Database()) as database:
        run = add_run(database, "optimize", earlier.task, earlier.device, earlier.plan)
        route = Route(workload=earlier.task.workloads[0], runs="winner", entry=entry, lead=lead)
        Journal(database, run).add_release([route])
        assert nearest("return (x @ x.T).tanh()") == ["product_kernel", "linear_triton"]
        assert nearest("return torch.mm(x, x.T).tanh()", device=CPU) == []
        assert nearest("return x.softmax(0).tanh()", device=CPU) == ["softmax_cpp"]
        assert nearest("return x.cumsum(0)") == []
