import json
from contextlib import closing
from datetime import UTC, datetime

import pytest
import torch

from warpsmith.context.module import load_module
from warpsmith.errors import BadInput, CannotExport
from warpsmith.evaluators.evaluation import Baseline, Entry, Lead, Task
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.evaluators.machine import describe_device
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import read_candidate, read_target
from warpsmith.shipping.recognition import only_falls_back, without_recovery
from warpsmith.shipping.solution import render_solution
from warpsmith.storage.records import Release, Route

RETURNING = "def run(x, scale, bias):\n    return x * scale + bias\n"
PASSING = "def run(x, scale, bias, y):\n    y.copy_(x * scale + bias)\n"
X, BIAS = torch.full((4, 32), 4.0), torch.ones(32)


def run_of(path, context):
    return load_module(read_candidate(path, context).source, "candidate.py").run


@pytest.mark.parametrize(
    ("sources", "spec"),
    [
        ({"main.py": PASSING}, {}),
        ({"main.py": RETURNING}, {"destination_passing_style": False}),
        ({"a/b.py": PASSING.replace("run", "go")}, {"entry_point": "a/b.py::go"}),
        ({"main.py": "from .lib.k import run", "lib/k.py": PASSING}, {}),
        ({"main.py": "from k import run", "k.py": PASSING}, {"languages": ["pytorch"]}),
        ({"main.py": PASSING + "def build(): 1 / 0\nCONFIGS = 0\n"}, {}),
    ],
)
def test_a_solution_is_called_as_its_spec_says(scaled, solution, sources, spec):
    y = run_of(solution(sources, **spec), read_target(scaled()))(X, BIAS)
    assert torch.equal(y, torch.full((4, 32), 3.0))


@pytest.mark.parametrize(
    "text",
    [
        RETURNING,
        PASSING,
        RETURNING.replace("scale", "factor"),
        "def run(x, bias):\n    return x / 2 + bias\n",
        "def run(x, bias, times=0.5):\n    return x * times + bias\n",
        "CONFIGS = [{}]\ndef run(x, scale, bias, block=1):\n    return x * scale + bias\n",
    ],
)
def test_a_python_file_may_have_either_signature(scaled, tmp_path, text):
    (path := tmp_path / "kernel.py").write_text(text)
    assert torch.equal(run_of(path, read_target(scaled()))(X, BIAS), torch.full((4, 32), 3.0))


def test_a_solution_may_spell_an_accent_in_another_way(scaled, solution):
    run = run_of(solution({"main.py": PASSING}, "e\u0301"), read_target(scaled(name="\u00e9")))
    assert torch.equal(run(X, BIAS), torch.full((4, 32), 3.0))


def test_an_output_whose_size_no_input_shows_is_made_at_that_size(segments, solution):
    text = "def run(x, indptr, sums):\n    sums.fill_(1)\n"
    run = run_of(solution({"main.py": text}, "segments"), read_target(segments([0, 2, 9])))
    assert run(torch.ones(9, 32), torch.tensor([0, 2, 9])).shape == (2, 32)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"language": "cuda"}, "only Python and Triton solutions .* this is 'cuda'"),
        ({"definition": "other"}, "solves other, but the target is scaled"),
        ({"entry_point": "absent.py::run"}, "spec.entry_point is 'absent.py::run'"),
        ({"sources": {"../main.py": PASSING}}, "sources.0.path: ../main.py leaves the solution"),
    ],
)
def test_a_solution_that_cannot_be_called_is_refused(scaled, solution, changes, cause):
    with pytest.raises(BadInput, match=cause):
        read_candidate(
            solution(**{"sources": {"main.py": PASSING}} | changes), read_target(scaled())
        )


def test_a_solution_needs_a_definition_as_its_target(solution):
    with pytest.raises(BadInput, match="Name that definition's JSON file"):
        read_candidate(solution({"main.py": PASSING}), read_target("softmax"))


def test_the_judge_tells_a_right_solution_from_a_wrong_one(scaled, solution):
    context = read_target(scaled(scales=(0.5, 3.0)))
    task, verdicts = Task.of(context, "cpu", 120), []
    with closing(Evaluator("cpu")) as evaluator:
        for text in (PASSING, PASSING.replace("* scale", "* 0.5")):
            entry = Entry(candidate=read_candidate(solution({"main.py": text}), context))
            verdicts.append(evaluator.examine(task, entry).verdict)
    assert verdicts == ["correct", "incorrect"]


def released(context, source):
    baseline = Baseline(floor=1, eager=4, compiled=2)
    times = {"wall": 1, "baseline_wall": 1, "time": 1, "lower_bound": 1.5}
    lead = Lead(workload=0, baseline=baseline, evidence="clock", ranges={}, **times)
    entry = Entry(candidate=Candidate(name="k", source=source, origin="model"), config={})
    route = Route(workload=context.load().workloads[0], runs="winner", entry=entry, lead=lead)
    now, device = datetime.now(UTC), describe_device("cpu")
    return [Release(number=1, run=1, created=now, context=context, device=device, routes=[route])]


@pytest.mark.parametrize(("scales", "at_another_scale"), [([0.5], 9), ([0.5, 3.0], -1)])
def test_an_exported_solution_has_the_definitions_signature(scaled, scales, at_another_scale):
    telltale = "def run(x, *_):\n    return x.new_full(x.shape, -1)\n"
    value = json.loads(render_solution(released(read_target(scaled(scales=scales)), telltale)))
    assert (value["definition"], value["spec"]["entry_point"]) == ("scaled", "main.py::solve")
    solve = load_module(value["sources"][0]["content"], "main.py").solve
    assert solve(X, 0.5, BIAS).unique().tolist() == [-1]
    assert solve(X, 2.0, BIAS).unique().tolist() == [at_another_scale]
    assert solve(X[:3], 0.5, BIAS).unique().tolist() == [3]


@pytest.mark.parametrize("sol", [False, True])
def test_an_exported_solution_is_a_candidate_again(scaled, tmp_path, sol):
    context, path = read_target(scaled(sol=sol)), tmp_path / "exported.json"
    path.write_text(render_solution(released(context, "def run(x, bias):\n    return -x\n")))
    assert ("languages" in json.loads(path.read_text())["spec"]) == sol
    assert torch.equal(run_of(path, context)(X, BIAS), -X)


def test_only_a_definitions_release_is_a_solution(context_file):
    with pytest.raises(CannotExport, match="did not come from a FlashInfer Trace"):
        render_solution(released(read_target(context_file()), "run = None"))


def test_a_check_sees_the_export_inside_a_solution(scaled, tmp_path):
    context, path = read_target(scaled(name="größe")), tmp_path / "exported.json"
    path.write_text(render_solution(released(context, "def run(x, bias):\n    return 1 / 0\n")))
    candidate, workloads = read_candidate(path, context), context.load().workloads
    with pytest.raises(ZeroDivisionError):
        load_module(without_recovery(candidate).source, "candidate.py").run(X, BIAS)
    assert only_falls_back(candidate, "Z80", workloads)
    assert not only_falls_back(candidate, describe_device("cpu").kind, workloads)


@pytest.mark.parametrize("helper", ["_entry", "_as_declared", "_torch"])
def test_a_solution_may_give_its_helpers_any_name(scaled, solution, tmp_path, helper):
    text = RETURNING.replace("run", helper) + RETURNING.replace(
        "x * scale", f"{helper}(x, scale, 0)"
    )
    (path := tmp_path / "kernel.py").write_text(text)
    for each in (path, solution({"main.py": text}, destination_passing_style=False)):
        assert run_of(each, read_target(scaled()))(X, BIAS).unique().tolist() == [3]
