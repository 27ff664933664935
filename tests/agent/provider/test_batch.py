import json
import os

import pytest

from warpsmith.agent.provider.answering import answer
from warpsmith.agent.provider.batch import take_results, write_requests
from warpsmith.agent.reply import NoCode, code_in
from warpsmith.errors import BadInput, ProviderFailed
from warpsmith.evaluators.evaluation import Task
from warpsmith.evaluators.machine import describe_device
from warpsmith.kernels.catalog import read_target
from warpsmith.storage.exchange import Move, Request
from warpsmith.storage.journal import Journal, add_run
from warpsmith.storage.mail import exchanges_of
from warpsmith.storage.plan import Plan
from warpsmith.storage.queries import find_run

TEXT = "é \u2028 ```"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ä requests.jsonl"


def start(database, *keys):
    task, plan = Task.of(read_target("softmax"), "cpu", 10), Plan(model="m", max_tokens=9)
    journal = Journal(database, add_run(database, "optimize", task, describe_device("cpu"), plan))
    for key in keys:
        messages = ({"role": "user", "content": key},)
        move = Move(kind="explore")
        journal.add_request(
            Request(key=key, number=1, round=1, move=move, brevity=0, messages=messages)
        )
    return journal.run


def write(database, path, *runs):
    write_requests(database, [find_run(database, run) for run in runs], path)
    return [json.loads(line) for line in path.read_text().splitlines()]


def result(key, text=TEXT, status=200, body=None):
    body = body or {"choices": [{"message": {"content": text}}]}
    fields = {"id": "b", "custom_id": key, "response": {"status_code": status, "body": body}}
    return json.dumps({**fields, "error": None}, ensure_ascii=False)


def request(key, **changes):
    body = {"model": "m", "messages": [{"role": "user", "content": key}], **changes}
    return json.dumps({"custom_id": key, "body": body})


def take(database, path, *lines):
    notes, results = [], path.with_name("results.jsonl")
    results.write_text("\n".join(lines), encoding="utf-8")
    take_results(database, results, notes.append)
    return notes


def texts(database, run):
    return [each.reply and each.reply.text for each in exchanges_of(database, run)]


def test_a_request_is_a_line_of_the_batch_api(database, path):
    body = {"model": "m", "messages": [{"role": "user", "content": "a"}], "max_tokens": 9}
    assert write(database, path, start(database, "a")) == [
        {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": body}
    ]


def test_one_file_holds_what_several_runs_still_wait_for(database, path):
    first, second = start(database, "a", "b"), start(database, "c")
    write(database, path, first)
    assert [line["custom_id"] for line in write(database, path, second)] == ["a", "b", "c"]
    take(database, path, result("a"))
    assert [line["custom_id"] for line in write(database, path, second)] == ["b", "c"]


def test_results_may_be_shuffled_missing_failed_foreign_or_cut(database, path):
    run = start(database, "a", "b", "c", "d", "e", "f")
    expired = json.dumps({"custom_id": "c", "response": None, "error": {"code": "batch_expired"}})
    failed = result("d", status=500, body={"error": {"message": "it fell"}})
    lines = result("b", "second"), expired, failed, result("z"), result("a"), result("f")[:40]
    notes = take(database, path, *lines)
    assert texts(database, run) == [TEXT, "second", None, None, None, None]
    assert [line["custom_id"] for line in write(database, path, run)] == ["c", "d", "e", "f"]
    for cause in (
        "line 6",
        "batch_expired",
        "line 3: d failed: it fell",
        "line 4: 'z' is not",
        "mend",
    ):
        assert cause in " ".join(notes)


def test_the_first_result_stays(database, path):
    run = start(database, "a")
    take(database, path, result("a", "first"), result("a", "second"))
    take(database, path, result("a", "third"))
    assert texts(database, run) == ["first"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\n \n", "\n\ufeff"])
def test_results_are_read_as_people_save_them(database, path, encoding, ending):
    run = start(database, "a", "b")
    path.write_bytes((result("a") + ending + result("b") + ending).encode(encoding))
    assert take_results(database, path, pytest.fail) == [run]
    assert texts(database, run) == [TEXT, TEXT]


def test_a_result_in_a_legacy_encoding_waits_until_it_is_mended(database, path):
    run, notes = start(database, "a", "b"), []
    lines = result("a", "plain"), result("b", "é")
    path.write_text("\n".join(lines), encoding="cp1252")
    take_results(database, path, notes.append)
    assert texts(database, run) == ["plain", None]
    assert "line 2: \\xe9 is not text, so the file must be saved as UTF-8" in notes[0]
    take(database, path, *lines)
    assert texts(database, run) == ["plain", "é"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"[{result('a')}]", r"array.*jq -c '\.\[\]'"),
        (f"[\n{result('a')},\n{result('b')}\n]", "array"),
        (json.dumps(json.loads(result("a")), indent=2), r"indented.*jq -c '\.'"),
        (result("a") + result("b"), "line break is missing"),
        ("3", "not a JSON object"),
    ],
)
def test_json_in_another_layout_is_explained(database, path, content, cause):
    with pytest.raises(BadInput, match=f"results.jsonl, line 1: .*{cause}"):
        take(database, path, content)


def test_a_refused_token_limit_goes_out_under_its_other_name(database, path):
    run = start(database, "a")
    take(database, path, result("a", status=400, body={"error": {"param": "max_tokens"}}))
    [line] = write(database, path, run)
    assert (line["body"].get("max_tokens"), line["body"]["max_completion_tokens"]) == (None, 9)


def test_a_wrong_file_of_results_is_explained(database, path):
    requests = json.dumps(write(database, path, start(database, "a"))[0])
    for line, cause in (("", "is empty"), (requests, "line 1.*neither"), (result("z"), "_HOME")):
        with pytest.raises(BadInput, match=cause):
            take(database, path, line)


@pytest.mark.parametrize("content", ["my notes", result("a")])
def test_another_kind_of_file_is_not_overwritten(database, path, content):
    path.write_text(content, encoding="utf-8")
    with pytest.raises(BadInput, match="another name"):
        write(database, path, start(database, "a"))
    assert path.read_text(encoding="utf-8") == content


def test_answering_goes_on_where_it_failed(database, path, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    run, results = start(database, "a", "b"), path.with_name("results.jsonl")
    write(database, path, run)
    provider.script = ["one for sk-secret", (403, {}), "two"]
    with pytest.raises(ProviderFailed):
        answer(path, results, None, 1, print)
    assert answer(path, results, None, 1, print) == 1
    assert "sk-secret" not in results.read_text()
    take_results(database, results, pytest.fail)
    assert texts(database, run) == ["one for [key]", "two"]


@pytest.mark.parametrize(
    "refusal",
    [
        (400, {"error": {"message": "No.", "code": "invalid_prompt"}}),
        (400, {"error": {"message": "No.", "code": "content_filter"}}),
        (403, {"error": {"message": "No. Your input was flagged"}}),
    ],
)
def test_a_filtered_request_is_spent_and_holds_up_no_other(database, path, provider, refusal):
    run, results = start(database, "a", "b"), path.with_name("results.jsonl")
    write(database, path, run)
    provider.script = [refusal, "two"]
    assert answer(path, results, None, 1, print) == 2
    take_results(database, results, pytest.fail)
    assert write(database, path, run) == []
    with pytest.raises(NoCode, match="refusal: No"):
        code_in(exchanges_of(database, run)[0].reply)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (request("b", messages=[{"role": "user"}]), "content: Field required. Mend"),
        (request("b", messages=[]), "messages.*at least 1"),
        (request("b", max_tokens="48"), 'max_tokens must be a whole number, and is "48"'),
        (request("b")[:30], "cut off.*Mend"),
        (request("a", model="other"), "same `custom_id`"),
    ],
)
def test_a_broken_request_is_named_before_any_is_paid_for(path, provider, line, cause):
    path.write_text(f"{request('a')}\n{line}")
    with pytest.raises(BadInput, match=f"requests.jsonl, line 2: .*{cause}"):
        answer(path, path.with_name("results.jsonl"), None, 1, print)
    assert provider.requests == []


def test_an_empty_file_of_requests_is_no_success(path):
    path.touch()
    with pytest.raises(BadInput, match="is empty"):
        answer(path, path.with_name("results.jsonl"), None, 1, print)


def test_a_repeated_request_is_paid_for_once(path, provider):
    path.write_text(f"{request('a')}\n" * 2)
    provider.script = ["one", "two"]
    assert answer(path, path.with_name("results.jsonl"), None, 1, print) == 1
    assert provider.requests == [json.loads(request("a"))["body"]]


def test_a_damaged_result_does_not_cost_the_others(path):
    results, content = path.with_name("results.jsonl"), f"{result('a')}\n{result('b')[:40]}"
    path.write_text(request("b"))
    results.write_text(content, encoding="utf-8")
    with pytest.raises(BadInput, match=r"line 2: .*delete that line"):
        answer(path, results, None, 1, print)
    assert results.read_text(encoding="utf-8") == content


def test_a_link_is_written_through(database, path):
    target = path.with_name("shared.jsonl")
    path.symlink_to(target)
    write(database, path, start(database, "a"))
    assert json.loads(target.read_text())["custom_id"] == "a"


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_only_a_plain_file_is_replaced(database, path, make):
    make(path)
    with pytest.raises(BadInput, match="not a plain file"):
        write(database, path, start(database, "a"))
