"""Whole runs through the sandbox. Those in a process of their own go through Ray too."""

import json
import os
import shutil
import signal
import subprocess
import sys
from functools import partial

import psutil
import pytest

pytestmark = pytest.mark.ray

# Two sorts that cancel make a reference slow on any machine, compiled or not.
WASTEFUL = "values, order = x.sort(-1)\nreturn values.gather(-1, order.argsort(-1)).tanh()"
WORKLOADS = '[{"rows": 32, "columns": 4096}]'
QUICK = "def run(x):\n    return x.tanh()\n"
NATIVE = """
SOURCE = '''#include <cmath>
#include <cstdint>
extern "C" void apply(const float* x, float* y, int64_t n) {
  for (int64_t i = 0; i < n; ++i) y[i] = std::tanh(x[i]);
}'''
def build(toolchain):
    global native
    native = toolchain.cpp(SOURCE)
def run(x):
    y = x.new_empty(x.shape)
    native.apply(x, y, x.numel())
    return y
"""


def fenced(code):
    return f"```python\n{code}```"


def shown(warpsmith_here):
    return json.loads(warpsmith_here("show", "--json").stdout)


def test_the_model_sees_its_verdicts_and_its_winner_is_released(
    warpsmith_here, provider, context_file
):
    path = context_file(WASTEFUL, workloads=WORKLOADS)
    crash, wrong = fenced("import os\nos.abort()\n"), fenced(QUICK.replace("tanh", "sin"))
    provider.script = ["No.", crash, wrong, wrong, fenced(QUICK)]
    words = ("optimize", path, "--device", "cpu", "--json")
    result = json.loads(
        warpsmith_here(*words, "--model", "m", "--max-requests", 5, "--parallel", 1).stdout
    )
    assert (result["candidates"], result["release"]) == (4, 1)
    assert result["workloads"][0]["kernel"]["candidate"] == "reply_5"

    prompts = [request["messages"][-1]["content"] for request in provider.requests]
    assert "order.argsort" in prompts[0]
    assert result["device"] in prompts[0]
    assert "reply_1: build_error" in prompts[1]
    assert "reply_2: crashed" in prompts[2]
    assert "reply_3: incorrect" in prompts[3]
    assert "x.sin()" in prompts[3]
    assert "reply_4 was the same as reply_3" in prompts[4]

    path.write_text(path.read_text().replace("tanh", "sin"))
    assert "has changed" in warpsmith_here("export", path.parent / "out", path, status=2).stderr


def test_the_users_kernel_is_the_start_and_the_one_to_beat(
    warpsmith_here, provider, context_file, tmp_path
):
    (tmp_path / "own.py").write_text(QUICK)
    slower = "def run(x):\n    return [x.tanh() for _ in range(4)][0]\n"
    provider.script = [fenced(slower), (400, {"error": {"message": "out of credit"}})]
    words = ("optimize", context_file(WASTEFUL, workloads=WORKLOADS), "--device", "cpu", "--json")
    result = warpsmith_here(
        *words, "--from", tmp_path / "own.py", "--model", "m", "--parallel", 1, status=3
    )
    answer = json.loads(result.stdout)
    assert QUICK in provider.requests[0]["messages"][-1]["content"]
    assert (answer["speedup"], answer["candidates"], answer["status"]) == (None, 2, "failed")
    assert answer["workloads"][0]["own_us"]
    assert "out of credit" in answer["error"]


def left_of(family, patience):
    left = psutil.wait_procs(family, timeout=patience)[1]
    return [p.cmdline() for p in left if p.is_running() and p.status() != "zombie"]


def stopped(words, stop):
    """While it examines the second reply. Gives its status, both outputs and its processes."""
    command = [sys.executable, "-m", "warpsmith", *words]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell ignores SIGINT in its background jobs, and the tests may be one.
    hearing = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, start_new_session=True, preexec_fn=hearing, **pipes) as process:
        told = ""
        while "Examining reply_2" not in told:
            told += (line := process.stderr.readline())
            assert line, told
        family = psutil.Process(process.pid).children(recursive=True)
        stop(process.pid)
        table, errors = process.communicate(timeout=120)
    return process.returncode, table, told + errors, family


def test_a_kill_and_an_interrupt_leave_no_process_keep_the_winner_and_pay_for_nothing_twice(
    warpsmith_here, provider, context_file
):
    provider.script = [fenced(QUICK), fenced("import time\ntime.sleep(5)\n")]
    path = context_file(WASTEFUL, workloads=WORKLOADS)
    words = ["optimize", path, "--device=cpu", "--model=m", "--parallel=1", "--max-requests=2"]
    *_, family = stopped(words, lambda pid: os.kill(pid, signal.SIGKILL))
    assert left_of(family, patience=30) == []
    assert shown(warpsmith_here)["status"] == "killed"

    status, table, told, family = stopped(["resume"], lambda pid: os.killpg(pid, signal.SIGINT))
    assert left_of(family, patience=0) == []
    run = shown(warpsmith_here)
    assert run["workloads"][0]["kernel"]["candidate"] == "reply_1"
    assert (status, run["status"], run["release"]) == (130, "interrupted", 1)
    assert "Next: warpsmith resume 1" in table
    assert "baseline of" not in told and "Traceback" not in told

    assert "Next: warpsmith export" in warpsmith_here("resume").stdout
    assert len(provider.requests) == 2
    steps = [(e["candidate"], e["stage"]) for e in shown(warpsmith_here)["evaluations"]]
    assert steps == [("reply_1", "examine"), ("reply_1", "confirm"), ("reply_2", "examine")]


def test_a_bench_goes_through_a_batch_from_its_database_alone(
    warpsmith_here, context_file, tmp_path, home
):
    requests, results, elsewhere = tmp_path / "requests", tmp_path / "results", tmp_path / "home"
    context_file(WASTEFUL, workloads=WORKLOADS, name="slow")
    context_file(name="unsolved")
    context_file("return x * 0", name="constant")
    (tmp_path / "notes.py").write_text("text = 1")
    options = ("--model=m", "--batch", requests, "--max-requests=1", "--device=cpu")
    assert "holds 2 requests" in warpsmith_here("bench", tmp_path, *options).stdout
    for path in tmp_path.glob("*.py"):
        path.unlink()
    elsewhere.mkdir()
    shutil.copy(home / "warpsmith.db", elsewhere)

    keys = [json.loads(line)["custom_id"] for line in requests.read_text().splitlines()]
    bodies = ({"choices": [{"message": {"content": text}}]} for text in (fenced(NATIVE), "No."))
    lines = ({"custom_id": k, "response": {"body": b}} for k, b in zip(keys, bodies, strict=True))
    results.write_text("\n".join(map(json.dumps, lines)))
    there = {"WARPSMITH_HOME": str(elsewhere)}
    report = json.loads(warpsmith_here("resume", "--results", results, "--json", **there).stdout)
    assert [run["status"] for run in report["runs"]] == ["invalid", "finished", "finished"]
    assert (report["valid"], report["replies"], list(report["refused"])) == (2, 2, ["notes.py"])
    assert (report["share_correct"], report["fast_p"]["1"]) == (0.5, 0.5)
    means = [each["geometric_mean"] for each in report["rounds"]]
    assert means == pytest.approx([1, report["runs"][1]["speedup"] ** 0.5])
    assert requests.read_text() == ""
    assert "round 1" in warpsmith_here("show", "--bench", 1, **there).stdout
    assert "nothing left to do" in warpsmith_here("resume", **there).stderr


def test_a_faster_configuration_that_fails_its_confirmation_is_dropped(
    warpsmith_here, context_file
):
    path = context_file(WASTEFUL, workloads=WORKLOADS)
    path.with_name("k.py").write_text(
        "CONFIGS = [{'repeats': 20}, {'repeats': 1}]\n"
        "def run(x, repeats):\n"
        "    assert repeats > 1 or x.shape[1] % 64 == 0\n"
        "    return [x.tanh() for _ in range(repeats)][0]\n"
    )
    words = ("check", path, path.with_name("k.py"), "--device", "cpu", "--json")
    answer = json.loads(warpsmith_here(*words).stdout)
    kernel = answer["workloads"][0]["kernel"]
    assert (answer["verdict"], kernel["config"]) == ("correct", {"repeats": 20})
    assert answer["speedup"] == pytest.approx(kernel["speedup"])
