import json
from datetime import UTC, datetime

import pytest

from warpsmith.agent.check import guard
from warpsmith.evaluators.evaluation import Baseline, Entry, Evaluation, Lead, Task, Verdict
from warpsmith.evaluators.machine import describe_device
from warpsmith.evaluators.ranges import only
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import read_target
from warpsmith.shipping.export import render_export
from warpsmith.storage.journal import add_run
from warpsmith.storage.plan import Plan
from warpsmith.storage.queries import find_run
from warpsmith.storage.records import Checked, Release, Route, Winner

KERNEL = Candidate(name="kernel", source="def run(x):\n    return 1 / 0\n", origin="user")


def lead(speedup=2.0, lower_bound=1.5, ranges=None):
    return Lead(
        wall=1,
        baseline_wall=1,
        workload=0,
        baseline=Baseline(floor=0.1, eager=speedup, compiled=None),
        time=1,
        lower_bound=lower_bound,
        evidence="clock",
        ranges=ranges or {},
    )


def exported(context, rows=16, **device):
    [workload] = context.load().workloads
    won = lead(ranges=only({**workload.sizes, "rows": rows}))
    release = Release(
        number=1,
        run=1,
        created=datetime.now(UTC),
        context=context,
        device=describe_device("cpu").model_copy(update=device),
        routes=[Route(workload=workload, runs="winner", entry=Entry(candidate=KERNEL), lead=won)],
    )
    return Candidate(name="mine", source=render_export([release]), origin="user")


@pytest.fixture
def checked(context_file, database):
    task = Task.of(read_target(context_file()), "cpu", 10)
    run = find_run(database, add_run(database, "check", task, describe_device("cpu"), Plan()))

    def make(found):
        evaluation = Evaluation(stage="confirm", verdict=Verdict.CORRECT, reason="")
        measured = {0: Winner(entry=Entry(candidate=KERNEL), lead=found)} if found else {}
        return Checked(run=run, evaluation=evaluation, measured=measured)

    return make


@pytest.mark.parametrize(
    ("found", "wanted", "passed", "reason"),
    [
        (lead(2.0), 2.0, True, "2.000× meets the 2×"),
        (lead(1.99), 2.0, False, "1.990× is under the 2×"),
        (lead(1.2, lower_bound=0.9), 1.1, False, "within the noise"),
        (lead(0.97, lower_bound=0.9), 0.95, True, "0.970× meets the 0.95×"),
        (None, 0.5, False, "not timed"),
    ],
)
def test_a_guard_passes_only_a_measured_speedup(checked, found, wanted, passed, reason):
    result = guard(checked(found), KERNEL, wanted)
    assert result.passed == passed
    assert reason in result.reason


@pytest.mark.parametrize(
    ("export", "passed"), [({}, True), ({"kind": "Z80"}, False), ({"rows": 4}, False)]
)
def test_an_export_that_only_falls_back_cannot_pass_by_luck(checked, export, passed):
    result = checked(lead())
    assert guard(result, exported(result.run.task.context, **export), 1.1).passed == passed


def test_an_export_cannot_hide_a_failing_kernel_from_the_guard(
    context_file, warpsmith_here, tmp_path
):
    path, file = context_file(), tmp_path / "exported.py"
    file.write_text(exported(read_target(path)).source)
    words = ("check", path, file, "--device", "cpu", "--min-speedup", "0.001", "--json")
    answer = json.loads(warpsmith_here(*words, status=1).stdout)
    assert (answer["verdict"], answer["guard"]["passed"]) == ("crashed", False)
    assert "ZeroDivisionError" in answer["reason"]


@pytest.mark.parametrize("wanted", ["-1", "nan", "fast"])
def test_a_number_that_is_no_speedup_is_bad_input(warpsmith_here, wanted):
    result = warpsmith_here("check", "softmax", "kernel.py", "--min-speedup", wanted, status=2)
    assert "speedup" in result.stderr
