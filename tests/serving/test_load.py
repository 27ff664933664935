"""`warpsmith load`, against the real endpoint and against scripted servers."""

import json
import queue
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import typer
from typer.testing import CliRunner

from warpsmith.serving import endpoint
from warpsmith.serving.settings import Settings
from warpsmith.terminal.load import load

SHORT = ["--prompt-tokens", 4, "--output-tokens", 8]


def run(*words, status=0, **environment):
    (app := typer.Typer()).command()(load)
    environment = {"WARPSMITH_API_KEY": "open"} | environment
    result = CliRunner().invoke(app, [*map(str, words)], env=environment, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def figures(*words, status=0):
    return json.loads(run(*words, "--json", status=status).stdout)


@pytest.fixture(scope="module")
def url(engine_in_a_thread, llama):
    @contextmanager
    def open_engine(settings, note):
        with engine_in_a_thread(settings, note) as engine:
            engines.append(engine)
            yield engine

    engines, notes = [], queue.Queue()
    settings = Settings(model=str(llama), device="cpu", chunk=32, max_batch=4, max_queue=0)
    with ThreadPoolExecutor(1) as pool:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(endpoint, "open_engine", open_engine)
            patch.setenv("WARPSMITH_API_KEYS", "open")
            pool.submit(endpoint.serve_model, settings, "small", "127.0.0.1", 0, notes.put)
            url = notes.get(timeout=120).split()[-1]
        yield url
        engines[0].close()


@pytest.mark.parametrize("more", [[], ["--chat"], ["--token-ids", 256]])
def test_every_token_of_the_endpoint_is_counted(url, more):
    found = figures(url, *SHORT, "--concurrency", 4, "--requests", 6, *more)
    assert (found["answered"], found["output_tokens"], found["failures"]) == (6, 48, {})
    assert found["tokens_per_second"] == pytest.approx(48 / found["seconds"])
    assert 0 < found["ttft_ms"]["max"] <= found["latency_ms"]["max"] <= 1000 * found["seconds"]
    assert (found["mean_prompt_tokens"] == 4) == ("--token-ids" in more)  # a word has many bytes


def test_a_burst_beyond_the_queue_is_reported_by_its_status(url):
    words = ["--prompt-tokens", 4, "--output-tokens", 64, "--rate", 10000, "--requests", 16]
    printed = run(f"{url}/v1/", *words, status=1).stdout
    assert "failed as http_429: The queue is full." in printed
    assert "Time between tokens" in printed
    assert "Missed: failures." in printed


def test_a_target_that_no_rate_meets_gives_no_capacity(url):
    words = ["--capacity", "--max-ttft", 0.001, "--rate", 3200, "--seconds", 0.001]
    found = figures(url, *SHORT, *words, status=1)
    assert found["requests_per_second"] is None
    assert [trial["rate"] for trial in found["trials"]] == [3200, 1600, 800, 400, 200]


def test_the_first_request_explains_what_is_wrong(url):
    assert "--key-from" in run(url, status=2, WARPSMITH_API_KEY="", OPENAI_API_KEY="open").stderr
    run(url, *SHORT, "--requests", 1, "--key-from", "MINE", WARPSMITH_API_KEY="", MINE="open")
    assert "only the model small" in run(url, "--model", "large", status=2).stderr
    assert "maximum context length" in run(url, status=2).stderr
    assert "lists no model" in run(f"{url}/v2", status=2).stderr


def test_a_server_that_is_down_is_an_infrastructure_error():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        assert "(connection)" in figures(url, status=3)["error"]
        unheard.listen()
        assert "(timeout)" in figures(url, "--timeout", 0.05, status=3)["error"]


@pytest.fixture
def scripted(provider, monkeypatch):
    """The provider's server, where a body of bytes is a stream."""
    handler = provider.RequestHandlerClass
    respond, send_header = handler.respond, handler.send_header

    def streaming(self, status, body):
        kind = "text/event-stream" if isinstance(body, bytes) else "application/json"
        self.send_header = lambda name, value: send_header(
            self, name, kind if name == "Content-Type" else value
        )
        respond(self, status, body)

    monkeypatch.setattr(handler, "respond", streaming)
    provider.words = [f"http://127.0.0.1:{provider.server_port}", "--model", "m"]
    return provider


def stream(finish):
    chunk = {"choices": [{"text": "a few words", "finish_reason": finish}]}
    return 200, f"data: {json.dumps(chunk)}\n\n".encode()


def test_a_strict_server_without_usage_is_still_measured(scripted, llama, tmp_path):
    complaints = ["Unknown: ignore_eos", "No stream_options", "Use max_completion_tokens"]
    scripted.script += [(400, {"error": {"message": each}}) for each in complaints]
    scripted.script += [stream("stop")] * 6
    (file := tmp_path / "prompts.txt").write_text("Mine\n")
    result = run(*scripted.words, "--requests", 1, "--prompts", file)
    assert set(scripted.requests[-1]) == {"model", "prompt", "stream", "max_completion_tokens"}
    assert scripted.requests[-1]["prompt"].endswith("\n\nMine")
    assert "refuses ignore_eos" in result.stderr
    assert "each event counted as one token" in result.stderr
    found = figures(*scripted.words, "--requests", 1, "--tokenizer", llama)
    assert (found["output_tokens"], found["counted_by"]) == (len("a few words"), {"tokenizer": 1})


def test_failures_are_counted_by_kind_and_quote_no_key(scripted):
    scripted.script += [stream("length"), stream(None), None, (200, {}), (401, {"key": "open"})]
    failures = figures(*scripted.words, "--requests", 4, status=1)["failures"]
    assert list(failures) == ["cut_off", "connection", "malformed", "http_401"]
    assert failures["http_401"] == {"count": 1, "example": '{"key": "***"}'}


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        (["--rate", 1, "--concurrency", 2], "Choose one"),
        (["--capacity"], "needs --max-ttft"),
        (["--rate", "nan"], "must be a number"),
        (["--percentile", 95], "50, 90 or 99"),
        (["--chat", "--token-ids", 9], "no token ids"),
        (["--prompts", "absent.txt"], "Cannot read"),
        (["--key-from", "sk-secret"], "name of an environment variable"),
    ],
)
def test_bad_options_are_refused_before_any_request(scripted, words, cure):
    assert cure in run(*scripted.words, *words, status=2).stderr
    assert not scripted.requests


@pytest.mark.parametrize("form", ["{}", "ftp://{}", "http://me:secret@{}", "http://{}x"])
def test_a_bad_url_is_refused(scripted, form):
    result = run(form.format(f"127.0.0.1:{scripted.server_port}"), status=2)
    assert "The URL must be like" in result.stderr
    assert "secret" not in result.stderr
