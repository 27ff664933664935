"""The files in examples/, run as their docs say."""

import json
import runpy
from pathlib import Path

import pytest
import torch

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.ray
def test_a_function_gets_a_winner_and_keeps_it(capsys):
    names = runpy.run_path(str(EXAMPLES / "function.py"))
    assert "times as fast" in capsys.readouterr().out
    labels, logits = names["batch"](48)
    with torch.profiler.profile() as seen:
        names["fast"](labels, logits)
    assert not any("log_softmax" in event.name for event in seen.events())

    runpy.run_path(str(EXAMPLES / "function.py"))
    again = capsys.readouterr()
    assert "times as fast" in again.out
    assert "Starting the workers" not in again.err


def test_a_context_with_constraints_gets_a_kernel_that_keeps_them(warpsmith_here, home):
    (spaced := home / "my home").mkdir()
    words = ["optimize", EXAMPLES / "constraints.py", "--json"]
    found = json.loads(warpsmith_here(*words, WARPSMITH_HOME=str(spaced)).stdout)
    assert found["speedup"] > 1
    assert found["workloads"][0]["compiled_us"]  # Inductor cannot build in a path with a space


def test_a_model_is_captured_searched_and_resumed_under_one_budget(warpsmith_here, provider):
    found = json.loads(warpsmith_here("optimize", EXAMPLES / "model.py", "--json").stdout)
    assert {run["name"] for run in found["runs"]} == {"model_rmsnorm", "model_linear"}
    assert found["speedup_over_eager"] >= found["speedup"] > 1

    provider.script += ["I have no idea."] * 2
    resumed = warpsmith_here("resume", "--model", "m", "--max-requests", 2).stdout
    assert len(provider.requests) == 2
    assert "With winners" in resumed


def test_init_writes_a_context_and_replaces_nothing(warpsmith_here, tmp_path):
    from warpsmith.kernels.catalog import read_target

    warpsmith_here("init", path := tmp_path / "new folder" / "norm.py")
    assert read_target(path).name == "norm"
    path.write_text("mine")
    assert "Name another file" in warpsmith_here("init", path, status=2).stderr
    assert path.read_text() == "mine"
