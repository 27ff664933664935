"""Each constraint lets one candidate through, and stops another that is otherwise right."""

import pytest

from warpsmith.errors import BrokenContext
from warpsmith.evaluators.evaluation import Entry, Task
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import read_target

PLAIN = "def run(x):\n    return x.tanh()"
ROUNDED = "def run(x):\n    return x.bfloat16().tanh().float()"
NATIVE = """
def build(toolchain):
    global native
    native = toolchain.cpp('''#include <cmath>
    extern "C" void f(float* x, float* y, long n) { while (n--) y[n] = std::tanh(x[n]); }''')
def run(x):
    on_host = x.cpu()
    y = on_host.new_empty(x.shape)
    native.f(on_host, y, x.numel())
    return y.to(x.device)
"""
JITTERY = "def run(x):\n    return x.tanh() * (1 + 2e-7 * x.new_empty(x.shape).uniform_())"
BY_BATCH = "def run(x):\n    return x.tanh() * (1 + 2e-7 * (len(x) < 4))"
GREEDY = "def run(x):\n    return x.double().tanh().float()"
READS_ON_HOST = "def run(x):\n    x[0, 0].item()\n    return x.tanh()"


@pytest.fixture
def examine(evaluator, context_file):
    def run(constraints, source, body="return x.tanh()"):
        path = context_file(body, more=f"constraints=Constraints({constraints})")
        entry = Entry(candidate=Candidate(name="k", source=source, origin="user"))
        return evaluator.examine(Task.of(read_target(path), "cpu", 60), entry)

    return run


@pytest.mark.parametrize(
    ("constraint", "keeps", "breaks", "reason"),
    [
        ("deterministic=True", PLAIN, JITTERY, "must be deterministic"),
        ("batch_invariant='rows'", PLAIN, BY_BATCH, "must be batch invariant"),
        ("peak_memory=1024", PLAIN, GREEDY, "may take 1,024"),
        ("languages=('triton',)", PLAIN, NATIVE, "it uses cpp"),
    ],
)
def test_a_constraint_rejects_what_breaks_it(examine, constraint, keeps, breaks, reason):
    assert examine("", breaks).verdict == "correct"
    assert examine(constraint, keeps).verdict == "correct"
    evaluation = examine(constraint, breaks)
    assert evaluation.verdict == "rejected"
    assert reason in evaluation.reason
    assert evaluation.varies_with_batch == (breaks == BY_BATCH)


def test_pytorchs_kernels_are_not_a_candidates_own(examine, device):
    assert "0% of its time" in examine("own_share=0.01", PLAIN).reason
    if device == "cpu":
        assert examine("own_share=0.01", NATIVE).verdict == "correct"


def test_a_graph_cannot_hold_a_read_on_the_host(examine, device):
    assert examine("cuda_graph=True", PLAIN).verdict == "correct"
    verdict = examine("cuda_graph=True", READS_ON_HOST).verdict
    assert verdict == ("rejected" if device == "cuda" else "correct")


@pytest.mark.parametrize(
    ("constraint", "verdict"),
    [
        ("", "incorrect"),
        ("precision='tf32'", "incorrect"),
        ("precision='bfloat16'", "correct"),
        ("tolerance=1e-3", "incorrect"),
        ("tolerance=1e-2", "correct"),
        ("tolerance=1e-12", "invalid_task"),
    ],
)
def test_a_lower_precision_passes_only_where_it_is_allowed(examine, constraint, verdict):
    assert examine(constraint, ROUNDED).verdict == verdict


def test_an_input_that_may_change_is_judged_as_an_output(examine):
    def verdict(statement):
        return examine("mutates=('x',)", f"def run(x):\n    {statement}", "x.mul_(3)").verdict

    assert verdict("x.add_(2 * x)") == "correct"
    assert verdict("x.mul(3)") == "incorrect"


@pytest.mark.parametrize("objective", ["device", "wall"])
def test_the_objective_chooses_the_time_that_counts(examine, objective):
    [timing] = examine(f"objective={objective!r}", PLAIN).timings
    assert timing.time == getattr(timing, objective)


def test_the_baseline_can_use_the_precision_that_is_allowed(evaluator, context_file):
    path = context_file("return x @ x.T", more="constraints=Constraints(precision='bfloat16')")
    [baseline] = evaluator.baseline(Task.of(read_target(path), "cpu", 60)).baselines
    assert baseline.compiled
    assert not baseline.note


@pytest.mark.parametrize(
    "constraint",
    [
        "mutates='x'",
        "mutates=('y',)",
        "batch_invariant='batch'",
        "precision='fp8'",
        "own_share=50",
        "objective='cpu'",
    ],
)
def test_a_malformed_constraint_is_named(context_file, constraint):
    with pytest.raises(BrokenContext, match=constraint.partition("=")[0]):
        read_target(context_file(more=f"constraints=Constraints({constraint})"))
