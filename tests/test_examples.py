"""The README's first command and the files in examples/. Their leads need an idle machine."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from warpsmith.kernels.catalog import library_kernels, read_target

EXAMPLES = Path(__file__).parents[1] / "examples"
USE_THE_EXPORT = """
import runpy, sys, torch
sys.modules["warpsmith"] = None
export = runpy.run_path(sys.argv[1])
export["warmup"]()
for rule in export["RULES"]:
    for rows, vocab in (rule.workload.values(), (3, 7), (0, 5)):
        logits = torch.randn(rows, vocab, dtype=torch.bfloat16, device=sys.argv[2])
        target = torch.randint(vocab, [rows], device=sys.argv[2])
        target[:1] = -100
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as trace:
            loss = export["run"](logits, target)
        expected = torch.nn.functional.cross_entropy(logits.double(), target, reduction="none")
        torch.testing.assert_close(loss, expected.float())
        if rows > 3:
            assert "aten::cross_entropy_loss" not in [event.name for event in trace.events()]
"""


def packets_with_nowhere_to_go():
    """In a network with only loopback, this counts every attempt to reach anything else."""
    rows = [line.split() for line in Path("/proc/self/net/snmp").read_text().splitlines()]
    counters = {
        k: v for a, b in zip(rows[::2], rows[1::2], strict=True) for k, v in zip(a, b, strict=True)
    }
    counters |= dict(map(str.split, Path("/proc/self/net/snmp6").read_text().splitlines()))
    return sum(int(counters[name]) for name in ("OutNoRoutes", "Ip6OutNoRoutes", "NoPorts"))


@pytest.mark.ray
def test_a_keyless_run_ships_a_winner_and_reaches_for_no_network(
    warpsmith, warpsmith_here, device, tmp_path
):
    before = packets_with_nowhere_to_go()
    table = warpsmith("optimize", "cross_entropy", "--device", device).stdout
    assert packets_with_nowhere_to_go() == before
    assert "with no model" in table
    assert "Next: warpsmith export fast_ops cross_entropy" in table

    winners = json.loads(warpsmith_here("winners", "--json").stdout)
    assert {(each["name"], each["origin"]) for each in winners} == {("cross_entropy", "library")}
    shown = json.loads(warpsmith_here("show", "cross_entropy", "--json").stdout)
    assert {each["stage"] for each in shown["evaluations"]} == {"examine", "tune", "confirm"}
    assert "optimize cross_entropy" in warpsmith_here("runs").stdout

    exported = tmp_path / "cross_entropy.py"
    exported.write_text("mine")
    assert "not an earlier export" in warpsmith_here("export", tmp_path, status=2).stderr
    assert exported.read_text() == "mine"
    exported.unlink()
    for run in (warpsmith_here, warpsmith):
        run("export", tmp_path, "cross_entropy")
    assert (
        library_kernels("cross_entropy")["cpp" if device == "cpu" else "triton"].source[-200:]
        in exported.read_text()
    )
    subprocess.run([sys.executable, "-c", USE_THE_EXPORT, exported, device], check=True)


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
    warpsmith_here("init", path := tmp_path / "new folder" / "norm.py")
    assert read_target(path).name == "norm"
    path.write_text("mine")
    assert "Name another file" in warpsmith_here("init", path, status=2).stderr
    assert path.read_text() == "mine"
