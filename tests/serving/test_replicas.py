"""`warpsmith serve --replicas`, on the real Ray Serve."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from warpsmith.errors import BadInput
from warpsmith.serving import replicas
from warpsmith.serving.settings import Settings

CONTEXT = 32768
SHORT = {"model": "small", "prompt": "Hi", "max_tokens": 8, "temperature": 0, "ignore_eos": True}
ENDLESS = SHORT | {"max_tokens": CONTEXT - 2, "stream": True}
PATH = "/v1/completions"


def eventually(look):
    deadline = time.monotonic() + 300
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


@pytest.fixture
def served(small_model, tmp_path):
    words = ["serve", small_model(max_position_embeddings=CONTEXT), "--name", "small", "--port", 0]
    words += ["--device", "cpu", "--replicas", 2, "--max-batch", 1, "--max-queue", 0]
    with (log := tmp_path / "log").open("w") as output:
        process = psutil.Popen(
            [sys.executable, "-m", "warpsmith", *map(str, words), "--max-context", str(CONTEXT)],
            env={**os.environ, "WARPSMITH_API_KEYS": "open"},
            stdout=output,
            stderr=subprocess.STDOUT,
        )

    def announced():
        assert process.poll() is None, log.read_text()
        return re.search(r"Serving on (\S+)", log.read_text())

    try:
        url, key = eventually(announced)[1], {"Authorization": "Bearer open"}
        with httpx.Client(base_url=url, headers=key, timeout=120) as http:
            yield SimpleNamespace(http=http, process=process, log=log)
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()
        print(log.read_text())


def total(served, name):
    families = text_string_to_metric_families(served.http.get("/metrics").text)
    return sum(each.value for family in families for each in family.samples if each.name == name)


def engines(served):
    family = served.process.children(recursive=True)
    return [each for each in family if "warpsmith.serving.engine" in each.cmdline()]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.ray
def test_requests_go_on_when_a_replica_dies_and_it_is_replaced(served):
    def answer():
        response = served.http.post(PATH, json=SHORT)
        assert response.status_code == 200, response.text
        return response.json()["choices"][0]["text"]

    http, expected = served.http, answer()
    *events, done = http.post(PATH, json=SHORT | {"stream": True}).text.strip().split("\n\n")
    assert "".join(json.loads(each[6:])["choices"][0]["text"] for each in events) == expected
    assert done == "data: [DONE]"
    stranger = http.post(PATH, json=SHORT, headers={"Authorization": "Bearer shut"})
    assert (stranger.status_code, stranger.json()["error"]["code"]) == (401, "invalid_api_key")
    refused = http.post(PATH, json=SHORT | {"top_k": 5})
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "top_k")
    assert PATH in http.get("/openapi.json").json()["paths"]
    family = [served.process, *served.process.children(recursive=True)]
    listening = {c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"}
    assert listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}

    with ExitStack() as stack:
        for _ in range(2):
            eventually(
                lambda: stack.enter_context(http.stream("POST", PATH, json=ENDLESS)).is_success
            )
        full = http.post(PATH, json=SHORT)
        assert (full.status_code, full.headers["retry-after"]) == (429, "1")
    eventually(lambda: total(served, "warpsmith_used_pages") == 0)
    assert total(served, "warpsmith_completion_tokens_total") < CONTEXT  # they were cancelled

    first, second = engines(served)
    first.kill()
    assert [answer() for _ in range(8)] == [expected] * 8
    eventually(lambda: "is being replaced" in served.log.read_text())
    eventually(lambda: total(served, "warpsmith_replicas") == 2)

    second.parent().kill()  # its actor
    assert [answer() for _ in range(8)] == [expected] * 8
    eventually(lambda: not is_alive(second))

    with http.stream("POST", PATH, json=ENDLESS) as response:
        lines = response.iter_lines()
        next(lines)
        for each in engines(served):
            each.kill()
        *_, error, done = filter(None, lines)
    assert json.loads(error[6:])["error"]["type"] == "server_error"
    assert done == "data: [DONE]"

    family = served.process.children(recursive=True)
    served.process.terminate()
    assert served.process.wait(120) == 0
    eventually(lambda: not any(map(is_alive, family)))


def test_a_missing_extra_is_named(llama, monkeypatch):
    monkeypatch.setattr(replicas, "find_spec", lambda name: name != "grpc")
    with pytest.raises(BadInput, match=r"grpc.*warpsmith\[replicas\]"):
        replicas.serve_replicas(Settings(model=str(llama)), "small", "127.0.0.1", 0, 2, print)
