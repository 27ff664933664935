"""The commands that speak to a service, against a real server."""

import json
import socket
import subprocess
import sys

import pytest

from warpsmith.evaluators.offer import Offer
from warpsmith.service.client import Client
from warpsmith.storage.events import add_event
from warpsmith.storage.jobs import files_of
from warpsmith.storage.leases import claim, finish, put_back
from warpsmith.storage.runners import Runner

RUNNER = Runner(name="one", slots=1, offers=[Offer(node="a", type="cpu", kind="Xeon", count=1)])
HOSTILE = "\x1b]0;title\x07\x9b2J\u202e[bold]"
ON_A_LAPTOP = """
import json, sys

ALLOWED = {*sys.stdlib_module_names, *"warpsmith typer rich pydantic httpx jinja2".split()}

class Laptop:
    def find_spec(self, name, *_):
        importer = sys._getframe(1)
        while "importlib" in importer.f_globals["__name__"]:
            importer = importer.f_back
        is_ours = importer.f_globals["__name__"].startswith("warpsmith")
        if is_ours and name.partition(".")[0] not in ALLOWED:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Laptop())
from warpsmith.cli import app

for words in json.loads(sys.argv[1]):
    assert not app(words, standalone_mode=False), words
assert not [name for name in sys.modules if name.startswith("warpsmith.sandbox")]
"""


@pytest.fixture
def answer(served, warpsmith_here):
    return lambda *words, status=0, **environment: json.loads(
        warpsmith_here(*words, "--json", status=status, **environment).stdout
    )


def test_the_commands_need_five_packages_and_never_run_the_context(
    served, database, searched, tmp_path
):
    texts = {"op.py": "import torch, parts.norm\nraise SystemExit\n", "parts/norm.py": "1 / 0\n"}
    (tmp_path / "parts").mkdir()
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    for source in ("run = 1\n", "run = 2\n"):
        searched(source, "waiting")
    commands = [
        "jobs submit op.py --dtype bf16 --workload rows=8",
        *("jobs list", "jobs cancel 1", "jobs retry 1", "jobs show 2"),
        "schedules add n softmax --cron",
        *(f"schedules {each}" for each in ("list", "pause n", "resume n", "run n", "remove n")),
        *(f"approvals {each}" for each in ("list", "show 1", "approve 1", "decline 2")),
    ]
    words = [[*each.split(), *["0 3 * * *"] * each.endswith("--cron")] for each in commands]
    command = [sys.executable, "-c", ON_A_LAPTOP, json.dumps(words)]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert files_of(database, 2) == texts
    assert "It is release 1 of softmax" in result.stdout


def test_options_reach_the_job_under_the_names_of_optimize(answer, tmp_path):
    (tmp_path / "k.py").write_text("run = 1\n")
    words = "--device H100 --model m --price 1 2 --max-cost 3 --no-approval --priority 7"
    job = answer("jobs", "submit", "softmax", "--from", tmp_path / "k.py", *words.split())
    expected = {"device": "H100", "own": "from/k.py", "price": [1, 2], "needs_approval": False}
    assert job["work"].items() >= expected.items()
    assert (job["priority"], answer("jobs", "list")) == (7, [job])
    adding = ["schedules", "add", "a b?#%", "softmax", "--cron", "0 3 * * *"]
    assert answer(*adding)["work"]["needs_approval"]
    assert "already" in answer(*adding, status=2)["error"]
    assert answer(*adding, "--replace", "--zone", "Asia/Tokyo")["zone"] == "Asia/Tokyo"


def test_an_empty_list_of_all_approvals_says_that_there_are_none(served, warpsmith_here):
    assert "There are no approvals." in warpsmith_here("approvals", "list", "--all").stdout


def test_each_mistake_has_its_message_and_status(answer, served, read_token, provider):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        nobody = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        for words, environment, status, message in [
            ("jobs submit sofmax", {}, 2, "Did you mean softmax?"),
            ("jobs submit softmax --max-cost 1", {}, 2, "--price"),
            ("jobs submit softmax --model \udcff", {}, 2, "model"),
            ("jobs follow 7", {}, 2, "no job 7"),
            ("schedules remove ..", {}, 2, "Nothing is named"),
            ("schedules pause a/b", {}, 2, "Nothing is named"),
            ("jobs submit softmax", {"WARPSMITH_TOKEN": ""}, 2, "set WARPSMITH_TOKEN"),
            ("jobs submit softmax", {"WARPSMITH_TOKEN": read_token}, 2, "may only read"),
            ("jobs list", {"WARPSMITH_TOKEN": "ws_é"}, 2, "more than a token"),
            ("jobs list", {"WARPSMITH_URL": "localhost:8080"}, 2, "must be like"),
            ("jobs list", {"WARPSMITH_URL": "http://a:b@localhost"}, 2, "without a password"),
            ("jobs follow 1", {"WARPSMITH_URL": nobody}, 3, "Start `warpsmith service`"),
            (
                "jobs list",
                {"WARPSMITH_URL": f"http://127.0.0.1:{provider.server_port}"},
                3,
                "not as",
            ),
        ]:
            assert message in answer(*words.split(), status=status, **environment)["error"]
        assert answer("jobs", "list", HTTP_PROXY=nobody) == []


def test_following_ends_with_a_status_that_says_whose_fault_it_was(
    answer, database, searched, monkeypatch
):
    for name in ("leases", "failures"):
        monkeypatch.setattr(f"warpsmith.storage.{name}.MOST_FAILURES", 1)
    for _ in range(4):
        answer("jobs", "submit", "softmax")
    finish(database, claim(database, RUNNER), "finished", "Made release 1.")
    finish(database, claim(database, RUNNER), "failed", "No context.")
    put_back(database, claim(database, RUNNER), "No compiler.", is_failure=True)
    answer("jobs", "cancel", 4)
    searched(job_id=1)
    assert answer("jobs", "follow", 1)["results"][0]["release"] == 1
    assert answer("jobs", "follow", 2, status=2)["failure"] == "invalid_task"
    assert answer("jobs", "follow", 3, status=3)["failure"] == "infra_error"
    assert answer("jobs", "follow", 4, status=3)["status"] == "cancelled"


def test_following_outlasts_a_restart_and_shows_each_event_once(
    answer, served, database, monkeypatch
):
    monkeypatch.setattr("warpsmith.service.client.POLL_SECONDS", 0.01)
    answer("jobs", "submit", "softmax")
    lease, shown = claim(database, RUNNER), []

    def show(event):
        shown.append(event.text)
        if len(shown) == 1:
            served.stop()

    def note(text):
        assert "does not answer" in text
        with database.transaction() as session:
            for number in range(501):  # more than a page
                add_event(session, 1, str(number))
        finish(database, lease, "finished", "Done.")
        served.start()

    assert Client().follow(1, show, note).status == "finished"
    assert shown == ["Started by one.", *map(str, range(501)), "Done."]


def test_text_from_users_and_models_cannot_steer_the_terminal(
    answer, warpsmith_here, database, searched
):
    answer("jobs", "submit", "softmax")
    finish(database, claim(database, RUNNER), "finished", f"{HOSTILE}\nQueued job 9.")
    searched(f"# {HOSTILE}\rimport os\n", "waiting", job_id=1)
    outputs = [
        warpsmith_here(*words.split()).output
        for words in ("jobs list", "jobs follow 1", "approvals show 1")
    ]
    outputs.append(warpsmith_here("jobs", "submit", f"{HOSTILE}.py", status=2).output)
    for output in outputs:
        assert "[bold]" in output
        assert output.replace("\n", "").isprintable()
        assert "\nQueued" not in output
    assert "   2 | import os\n" in outputs[2]
