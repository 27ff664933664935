"""The commands, on input that is wrong or that needs no search."""

import json
import socket
import subprocess
import sys

import pytest
import torch


def test_help_loads_neither_torch_nor_ray():
    command = [sys.executable, "-X", "importtime", "-m", "warpsmith", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"torch", "ray", "sqlalchemy", "openai"}


@pytest.mark.parametrize(
    ("words", "environment", "status", "message"),
    [
        ("optimize sofmax", {}, 2, "Did you mean softmax?"),
        ("optimize absent.py", {}, 2, "Cannot read absent.py"),
        ("optimize softmax --from absent.py", {}, 2, "Cannot read absent.py"),
        ("optimize softmax --model m", {}, 2, "Set OPENAI_API_KEY"),
        ("optimize softmax --device cuda", {"CUDA_VISIBLE_DEVICES": ""}, 2, "--device cpu"),
        ("optimize softmax", {"PATH": ""}, 3, "Install g++"),
        ("export out softmax", {}, 2, "Run `warpsmith optimize softmax` first"),
        ("show", {}, 2, "no runs yet"),
        ("runs", {"WARPSMITH_HOME": "/dev/null/home"}, 3, "Set WARPSMITH_HOME"),
    ],
)
def test_bad_input_gets_one_message(warpsmith, warpsmith_here, words, environment, status, message):
    run = warpsmith if environment else warpsmith_here
    result = run(*words.split(), "--json", status=status, **environment)
    assert message in json.loads(result.stdout)["error"]
    assert result.stderr.count("Error:") == 1


@pytest.mark.parametrize(
    ("variable", "value"),
    [("OPENAI_BASE_URL", "http://127.0.0.1:{}/v1"), ("RAY_ADDRESS", "127.0.0.1:{}")],
)
def test_a_server_that_is_down_gets_one_message(warpsmith, provider, variable, value):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = {variable: value.format(deaf.getsockname()[1])}
        result = warpsmith("optimize", "softmax", "--model", "m", status=3, **address)
    assert variable in result.stderr


def test_an_invalid_task_is_not_the_candidates_fault(warpsmith, context_file, tmp_path):
    (tmp_path / "k.py").write_text("def run(x):\n    return x * 0\n")
    result = warpsmith("check", context_file("return x * 0"), tmp_path / "k.py", "--json", status=2)
    assert json.loads(result.stdout)["verdict"] == "invalid_task"


def test_a_failed_check_exits_with_1_and_is_on_record(warpsmith, tmp_path):
    (tmp_path / "k.py").write_text("def run(x:\n")
    answer = json.loads(warpsmith("check", "softmax", tmp_path / "k.py", "--json", status=1).stdout)
    assert (answer["verdict"], answer["speedup"]) == ("build_error", None)
    assert "line 1: SyntaxError" in answer["reason"]
    assert warpsmith("show", "1", "k").stdout == "def run(x:\n"


def test_the_brief_has_what_was_measured(warpsmith_here, context_file):
    answer = json.loads(warpsmith_here("brief", context_file(), "--device=cpu", "--json").stdout)
    for part in ("return x.tanh()", "aten::tanh", "What torch.compile generated", "The floor is"):
        assert part in answer["brief"]


def test_ops_lists_the_built_in_ops(warpsmith_here):
    names = {op["name"] for op in json.loads(warpsmith_here("ops", "--json").stdout)}
    assert names >= {"rmsnorm", "softmax", "cross_entropy"}
    assert "rows=8192 vocab=32000" in warpsmith_here("ops").stdout


def test_an_empty_list_says_what_to_do(warpsmith):
    assert "warpsmith optimize" in warpsmith("winners").stdout
    assert json.loads(warpsmith("winners", "--json").stdout) == []


def test_doctor_tries_each_part(warpsmith, provider):
    states = {
        each["name"]: each["state"] for each in json.loads(warpsmith("doctor", "--json").stdout)
    }
    assert [states[part] for part in ("cpu", "c++", "sandbox", "database", "model")] == ["ok"] * 5
    assert (states["gpu"] == "ok") == torch.cuda.is_available()


def test_doctor_gives_the_cure_for_what_is_broken(warpsmith):
    assert "apt install g++" in warpsmith("doctor", status=3, PATH="").stdout
