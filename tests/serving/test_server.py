"""What all servers share: the port, signals, keys, the size limit and error bodies."""

import asyncio
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
from fastapi import Request

from warpsmith.errors import BadInput, EngineFailed
from warpsmith.serving.access import guarded_app
from warpsmith.serving.server import run_server


def counting_app():
    app = guarded_app("test", most_bytes=10)
    app.get("/health")(lambda: "ok")
    app.get("/broken")(lambda: 1 / 0)

    @app.post("/count")
    async def count(request: Request, times: int = 1):
        return times * len(await request.body())

    return app


def ask(method, path, **options):
    async def once():
        transport = httpx.ASGITransport(counting_app(), raise_app_exceptions=False)
        async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
            return await client.request(method, path, **options)

    return asyncio.run(once())


@pytest.mark.parametrize(
    ("header", "status"),
    [
        (b"Bearer one", 200),
        (b"bearer  two", 200),
        ("Bearer drei-ß".encode(), 200),
        *((wrong, 401) for wrong in (b"", b"Bearer ", b"Bearer on", b"Basic one", b"Bearer \xff")),
    ],
)
def test_only_health_is_open_without_a_key(monkeypatch, header, status):
    monkeypatch.setenv("WARPSMITH_API_KEYS", "one, two,,drei-ß")
    response = ask("POST", "/count", headers={"Authorization": header})
    assert response.status_code == status
    assert status == 200 or response.json()["error"]["code"] == "invalid_api_key"
    assert ask("GET", "/health", headers={"Authorization": header}).status_code == 200


def test_a_list_of_no_keys_does_not_open_the_server(monkeypatch):
    monkeypatch.setenv("WARPSMITH_API_KEYS", ",")
    with pytest.raises(BadInput, match="holds no key"):
        counting_app()


def test_the_size_limit_holds_with_a_length_and_without():
    async def chunks(count):
        for _ in range(count):
            yield b"x"

    for make in (chunks, lambda count: b"x" * count):
        assert ask("POST", "/count", content=make(10)).json() == 10
        refused = ask("POST", "/count", content=make(11))
        assert (refused.status_code, refused.json()["error"]["code"]) == (413, "request_too_large")


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/none", 404),
        ("GET", "/count", 405),
        ("POST", "/count?times=x", 400),
        ("GET", "/broken", 500),
    ],
)
def test_every_error_has_openais_body(method, path, status):
    response = ask(method, path)
    assert response.status_code == status
    assert set(response.json()["error"]) == {"message", "type", "param", "code"}


def test_a_taken_port_is_an_error_before_the_app_is_made():
    @contextmanager
    def slow():
        yield pytest.fail("The app was made.")

    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(BadInput, match="in use"):
        run_server(slow(), *taken.getsockname(), print)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_a_request_finish(number):
    app, replies = guarded_app("test"), []

    @app.get("/slow")
    async def slow():
        os.kill(os.getpid(), number)
        await asyncio.sleep(0.4)
        return "finished"

    def note(text):
        replies.append(pool.submit(httpx.get, f"{text.split()[-1]}/slow", timeout=60))

    with ThreadPoolExecutor() as pool:
        run_server(app, "127.0.0.1", 0, note)
    assert [each.result().json() for each in replies] == ["finished"]


def test_a_second_interrupt_waits_for_no_request():
    app, finished = guarded_app("test"), []

    @app.get("/slow")
    async def slow():
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        finished.append(await asyncio.sleep(10))

    def note(text):
        pool.submit(httpx.get, f"{text.split()[-1]}/slow", timeout=1)

    with ThreadPoolExecutor() as pool, pytest.raises(KeyboardInterrupt):
        run_server(app, "127.0.0.1", 0, note)
    assert not finished


@pytest.mark.parametrize(
    ("host", "keys", "warnings"), [("0.0.0.0", "", 1), ("0.0.0.0", "key", 0), ("127.0.0.1", "", 0)]
)
def test_listening_beyond_loopback_without_keys_gets_a_warning(monkeypatch, host, keys, warnings):
    @contextmanager
    def failing():  # so that nothing is ever served
        raise EngineFailed("No engine.")
        yield

    monkeypatch.setenv("WARPSMITH_API_KEYS", keys)
    notes = []
    with pytest.raises(EngineFailed):
        run_server(failing(), host, 0, notes.append)
    assert ["WARPSMITH_API_KEYS" in each for each in notes] == [True] * warnings
