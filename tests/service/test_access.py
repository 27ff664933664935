import logging
import socket
from typing import Annotated

import pytest
from fastapi import FastAPI, Form, Request, Response
from starlette.testclient import TestClient

from warpsmith.errors import BadInput
from warpsmith.service.access import MOST_BYTES, Access, sign_in, sign_out
from warpsmith.service.app import create_app
from warpsmith.service.sites import Site
from warpsmith.storage.jobs import list_jobs
from warpsmith.storage.tokens import revoke_token

URL = "http://127.0.0.1:8080"
JOB = {"target": "softmax"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def operations(client):
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        yield from ((method, path.format(id=1, name="n")) for method in methods)


@pytest.fixture
def browser(database):
    """Behind the guard stand pages that check nothing themselves."""
    app = FastAPI()

    @app.post("/sign-in")
    def enter(request: Request, response: Response, token: Annotated[str, Form()]):
        return sign_in(request, response, database, token)

    @app.post("/sign-out")
    def leave(request: Request, response: Response):
        sign_out(request, response, database)

    @app.api_route("/{path:path}", methods=["GET", "POST"])
    def page(request: Request):
        return request.state.token and request.state.token.name

    app.add_middleware(Access, database=database, site=Site("0.0.0.0"))
    with TestClient(app, base_url=URL, follow_redirects=False) as client:
        yield client


def test_every_write_needs_a_write_token_on_loopback_too(stranger, read_token):
    writes = [(method, path) for method, path in operations(stranger) if method != "get"]
    assert len(writes) > 10
    for method, path in [*writes, ("patch", "/api/new"), ("post", "/health")]:
        refused = stranger.request(method, path, json=JOB)
        assert (refused.status_code, refused.headers["WWW-Authenticate"]) == (401, "Bearer")
        refused = stranger.request(method, path, json=JOB, headers=bearer(read_token))
        assert (refused.status_code, refused.json()["error"]["code"]) == (403, "read_only")


@pytest.mark.parametrize(
    ("address", "hosts", "headers", "is_open"),
    [
        ("127.0.0.1", "", {}, True),
        ("::1", "", {"Host": "[::1]:8080"}, True),
        ("0.0.0.0", "", {}, False),
        ("", "", {}, False),
        ("127.0.0.1", "kernels.test", {"Host": "Kernels.test"}, False),
        ("127.0.0.1", "kernels.test", {"Host": "localhost"}, False),
        ("127.0.0.1", "", {"X-Forwarded-For": "192.0.2.1"}, False),
    ],
)
def test_reads_need_a_token_unless_they_come_from_this_machine(
    database, read_token, monkeypatch, address, hosts, headers, is_open
):
    monkeypatch.setenv("WARPSMITH_HOSTS", hosts)
    with TestClient(create_app(database, address), base_url=URL, headers=headers) as client:
        for path in ("/api/jobs", "/metrics", "/openapi.json"):
            assert client.get(path).status_code == (200 if is_open else 401)
            assert client.get(path, headers=bearer(read_token)).status_code == 200
            assert client.get(path, headers=bearer("ws_wrong")).status_code == 401
        assert client.get("/health").json() == {"status": "ok"}


def test_a_forged_host_is_refused_even_with_a_token(client, browser):
    for host in ("evil.test", "localhost.evil.test", "127.0.0.1.evil.test", "a@localhost", ""):
        for each in (client, browser):
            refused = each.get("/health", headers={"Host": host})
            assert (refused.status_code, refused.json()["error"]["code"]) == (400, "unknown_host")
    assert client.get("/health", headers={"Host": "192.0.2.7"}).status_code == 400
    assert browser.get("/health", headers={"Host": "192.0.2.7:8080"}).status_code == 200


@pytest.mark.parametrize("hosts", ["https://kernels.test", "*", "a.test, b.test/"])
def test_a_list_of_hosts_that_could_never_match_is_refused(monkeypatch, hosts):
    monkeypatch.setenv("WARPSMITH_HOSTS", hosts)
    with pytest.raises(BadInput, match="WARPSMITH_HOSTS holds"):
        Site("127.0.0.1")


def test_another_site_may_link_to_a_page_and_no_more(browser, write_token):
    browser.post("/sign-in", data={"token": write_token})
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    for headers in (
        link,
        {"Sec-Fetch-Site": "same-site", "Origin": "http://127.0.0.1:3000"},
        {"Origin": "http://127.0.0.1:3000"},
        {"Origin": "http://127.0.0.1"},
        {"Origin": "null"},
    ):
        for path in ("/jobs", "/api/jobs", "/sign-in", "/sign-out"):
            assert browser.post(path, headers=headers).json()["error"]["code"] == "cross_site"
    assert browser.get("/jobs", headers=link).json() == "writer"
    assert browser.get("/jobs", headers=link | {"Sec-Fetch-Dest": "script"}).status_code == 403
    for headers in ({"Origin": URL}, {"Sec-Fetch-Site": "same-origin"}):
        assert browser.post("/jobs", headers=headers).json() == "writer"


def test_a_cookie_stands_for_its_token_until_either_ends(browser, database, read_token):
    assert browser.post("/sign-in", data={"token": "ws_wrong"}).json() is False
    assert not browser.cookies
    cookie = browser.post("/sign-in", data={"token": f" {read_token}\n"}).headers["Set-Cookie"]
    assert all(each in cookie for each in ("HttpOnly", "SameSite=lax", "Max-Age="))
    assert read_token not in cookie
    assert browser.get("/").json() == "reader"
    assert browser.post("/api/jobs").status_code == 403
    browser.post("/sign-out")
    assert browser.get("/", headers={"Cookie": cookie.partition(";")[0]}).status_code == 303
    browser.post("/sign-in", data={"token": read_token})
    assert browser.get("/").status_code == 200
    revoke_token(database, "reader")
    assert browser.get("/").status_code == 303


def test_a_cookie_from_behind_tls_is_secure(browser, read_token):
    headers = {"Origin": "https://127.0.0.1:8080"}
    response = browser.post("/sign-in", data={"token": read_token}, headers=headers)
    assert "Secure" in response.headers["Set-Cookie"]


def test_a_page_sends_a_stranger_to_sign_in_and_back_to_this_site(browser):
    def goes_to(method, path, **headers):
        return browser.request(method, URL + path, headers=headers).headers["Location"]

    assert goes_to("GET", "/ops/a%20b?x=1&y=2") == "/sign-in?next=/ops/a%2520b%3Fx%3D1%26y%3D2"
    assert goes_to("GET", "//evil.test") == "/sign-in?next=/evil.test"
    assert goes_to("POST", "/jobs/1/cancel", Referer=f"{URL}/jobs/1") == "/sign-in?next=/jobs/1"
    assert goes_to("POST", "/static/x", Referer="http://[") == "/sign-in?next=/"
    assert browser.get("/", headers={"Sec-Fetch-Mode": "cors"}).status_code == 401
    assert browser.get("/static/style.css").status_code == 200


def test_a_body_is_limited_and_a_strangers_is_never_awaited(served, write_token, database):
    def status(path, headers, body=b""):
        lines = [f"POST {path} HTTP/1.1", "Host: localhost", *headers, "", ""]
        with socket.create_connection(("127.0.0.1", served.port), timeout=30) as connection:
            connection.sendall("\r\n".join(lines).encode() + body)
            return int(connection.recv(100).split()[1])

    def chunk(size):
        return f"{size:x}\r\n".encode() + b" " * size

    token, chunked = f"Authorization: Bearer {write_token}", "Transfer-Encoding: chunked"
    assert status("/api/jobs", ["Content-Length: 1000"]) == 401
    assert status("/api/jobs", [token, f"Content-Length: {MOST_BYTES + 1}"]) == 413
    assert status("/api/jobs", [token, chunked], chunk(MOST_BYTES + 1)) == 413
    assert status("/sign-in", [chunked], chunk(20_000)) == 413
    assert not list_jobs(database)


def test_every_answer_has_the_safety_headers_and_one_line_in_the_log(
    client, stranger, write_token, monkeypatch, caplog
):
    monkeypatch.setattr("warpsmith.storage.jobs.list_jobs", lambda *_: 1 / 0)
    caplog.set_level(logging.INFO, "warpsmith")
    responses = [
        client.get(f"/api/workers?token={write_token}"),
        stranger.post("/api/jobs"),
        client.get(f"/api/{write_token}"),
        client.get("/api/jobs"),
    ]
    for response in responses:
        assert response.headers["Content-Security-Policy"].startswith("default-src 'self';")
        assert response.headers["X-Content-Type-Options"] == "nosniff"
        assert response.headers["X-Frame-Options"] == "DENY"
    assert "division" not in responses[-1].text
    records = [record for record in caplog.records if record.name.startswith("warpsmith")]
    logged = [(record.status, record.token) for record in records]
    assert logged == [(200, "writer"), (401, None), (404, "writer"), (500, "writer")]
    assert records[-1].exc_info[0] is ZeroDivisionError
    assert write_token not in str([vars(record) for record in records])
