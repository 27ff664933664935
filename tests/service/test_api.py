import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from warpsmith.evaluators.offer import Offer
from warpsmith.storage.events import add_event
from warpsmith.storage.jobs import files_of
from warpsmith.storage.leases import claim, finish
from warpsmith.storage.runners import Runner, report_alive

JOB = {"target": "softmax"}
NIGHTLY = JOB | {"name": "für nachts?", "cron": "0 3 * * *", "webhook": "https://hook.test/secret"}
JSON = {"Content-Type": "application/json"}
OFFERS = [
    Offer(node="a", type="cpu", kind="Xeon", count=1),
    Offer(node="a", type="cuda", kind="H100", count=8, busy=3),
    Offer(node="b", type="cuda", kind="H100", count=4, problem="No sandbox."),
]
RUNNER = Runner(name="one", slots=1, offers=OFFERS)


@pytest.fixture
def database(any_database):
    return any_database


def error_of(response):
    return response.status_code, response.json()["error"]["code"]


def test_a_job_is_submitted_paged_cancelled_and_retried(client, database):
    files = {"op.py": "import ü\n", "ü/__init__.py": ""}
    made = client.post("/api/jobs", json={"target": "op.py", "files": files})
    assert (made.status_code, made.json()["author"], files_of(database, 1)) == (
        201,
        "writer",
        files,
    )
    assert error_of(client.post("/api/jobs/1/retry")) == (409, "conflict")
    assert client.post("/api/jobs/1/cancel").json()["status"] == "cancelled"
    assert error_of(client.post("/api/jobs/1/cancel")) == (409, "conflict")
    assert [client.post("/api/jobs/1/retry").json()["id"] for _ in range(3)] == [2, 3, 4]
    pages, query = [], {"limit": 2}
    while query.get("before", True):
        page = client.get("/api/jobs", params=query).json()
        pages.append([job["id"] for job in page["jobs"]])
        query["before"] = page["next"]
    assert pages == [[4, 3], [2, 1]]
    assert len(client.get("/api/jobs?status=queued").json()["jobs"]) == 3

    last = client.get("/api/jobs/1/events").json()["events"][-1]["id"]
    with database.transaction() as session:
        add_event(session, 1, "half \udcff\0")
    [event] = client.get(f"/api/jobs/1/events?after={last}").json()["events"]
    assert event["text"] == "half ?\0"
    for path in ("jobs/9", "jobs/9/events", "runs/9", "approvals/9", "schedules/x", "nothing"):
        assert error_of(client.get(f"/api/{path}")) == (404, "not_found")


def test_a_schedule_is_managed_by_name_and_keeps_its_webhook_secret(client):
    path = "/api/schedules/f%C3%BCr%20nachts%3F"
    assert client.post("/api/schedules", json=NIGHTLY).status_code == 201
    assert error_of(client.post("/api/schedules", json=NIGHTLY)) == (409, "conflict")
    assert error_of(client.put("/api/schedules/other", json=NIGHTLY)) == (422, "invalid")
    assert client.post(f"{path}/pause").json()["due"] is None
    replaced = client.put(path, json=NIGHTLY | {"zone": "Asia/Tokyo"}).json()
    assert (replaced["zone"], replaced["due"]) == ("Asia/Tokyo", None)
    assert client.post(f"{path}/resume").json()["due"].endswith("T18:00:00Z")
    assert client.post(f"{path}/run").json()["schedule"] == NIGHTLY["name"]
    assert error_of(client.post(f"{path}/run")) == (409, "conflict")
    listed = client.get("/api/schedules")
    assert listed.json()["schedules"] == [client.get(path).json()]
    assert "hook.test" in listed.text
    assert "secret" not in listed.text + client.get("/api/jobs/1").text
    assert set(client.patch(path).headers["Allow"].split(", ")) == {"GET", "PUT", "DELETE"}
    assert client.delete(path).status_code == 204
    assert error_of(client.delete(path)) == (404, "not_found")


def test_approved_code_is_released_and_rolled_back(client, searched):
    def states():
        return [(r["number"], r["state"]) for r in client.get("/api/releases").json()["releases"]]

    searched("run = 'old'\n", time=1.5)
    run = searched("run = 'new'\n", "waiting", time=0.5)
    searched("run = 'bad'\n", "waiting")
    [workload, *_] = client.get(f"/api/runs/{run}").json()["workloads"]
    assert (workload["baseline_us"], workload["time_us"], workload["speedup"]) == (2, 0.5, 4)
    shown = client.get("/api/approvals/1").json()
    assert shown["candidates"] == [{"name": "mine", "source": "run = 'new'\n"}]
    assert shown["workloads"] == [workload]
    assert client.post("/api/approvals/2/decline").json()["decided_by"] == "writer"
    assert error_of(client.post("/api/approvals/2/approve")) == (409, "conflict")
    [waiting] = client.get("/api/approvals?state=waiting").json()["approvals"]
    assert client.post(f"/api/approvals/{waiting['id']}/approve").json()["release"] == 2
    assert states() == [(2, "current"), (1, "superseded")]
    for withdrawn in ([2], []):
        done = client.post("/api/releases/softmax/rollback", json={"to": 1}).json()
        assert (done["release"], done["withdrawn"]) == (1, withdrawn)
    assert client.post("/api/releases/softmax/rollback", json={"to": False}).status_code == 422
    assert states() == [(2, "withdrawn"), (1, "current")]
    [current] = client.get("/api/releases?name=softmax&state=current").json()["releases"]
    assert current["speedup"] == pytest.approx(2 / 1.5)
    assert client.post("/api/releases/softmax/rollback", json={"to": 9}).status_code == 404


def test_bad_input_gets_a_short_error_and_stores_nothing(client):
    bodies = [b"", b"{", b"[]", b"\xff\xfe{", b"[" * 100_000, b'{"priority": %s}' % (b"9" * 9000)]
    changes = [
        {"target": "sofmax"},
        {"target": "a\0/b"},
        {"target": "\ud800/b"},
        {"\ud800": 1},
        {"max_requests": 10**30},
        {"max_seconds": 10**400},
        {"timeout": float("nan")},
        {"price": [1, float("inf")]},
        {"files": {"../x.py": ""}},
        {"files": {"x.py": "\ud800"}},
        {"files": {"\ud800": ""}},
        {"files": json.loads("[" * 200 + "]" * 200)},
        {"webhook": "http://["},
        {"workloads": ["x" * 1000]},
    ]
    bodies += [json.dumps(JOB | change).encode() for change in changes]
    responses = [client.post("/api/jobs", content=body, headers=JSON) for body in bodies]
    for change in ({"cron": "0 0 31 2 *"}, {"cron": "*/0 * * * *"}, {"zone": "../x"}):
        responses.append(client.post("/api/schedules", json=NIGHTLY | change))
    for path in ("jobs/" + "9" * 30, "jobs/x", "jobs?limit=0", f"jobs/1/events?after={2**63}"):
        responses.append(client.get(f"/api/{path}"))
    for response in responses:
        assert error_of(response) == (422, "invalid"), response.text
        assert len(response.content) < 1500
    assert (
        client.post("/api/jobs", json=JOB | {"patience": 0}).json()["error"]["param"] == "patience"
    )
    assert "Content-Type" in client.post("/api/jobs", data=JOB).json()["error"]["message"]
    misspelt = client.post("/api/schedules", json=NIGHTLY | {"zone": "Europe/Berln"}).json()
    assert misspelt["error"]["message"].endswith("Did you mean Europe/Berlin?")
    for name in ("%00", "%ED%A0%80", "%27;--"):
        assert error_of(client.get(f"/api/schedules/{name}")) == (404, "not_found")
        assert client.post(f"/api/releases/{name}/rollback", json={"to": 0}).status_code == 404
        assert client.get(f"/api/jobs?schedule={name}").json()["jobs"] == []
    assert client.get("/api/jobs").json()["jobs"] == []


def scrape(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return {(s.name.removeprefix("warpsmith_"), *s.labels.values()): s.value for s in samples}


def test_metrics_show_what_an_operator_would_alert_on(client, database, searched, softmax_on_cpu):
    for name in ("one", "two"):
        report_alive(database, RUNNER.model_copy(update={"name": name}), 60)
    client.post("/api/schedules", json=NIGHTLY | {"name": 'a"b'})
    client.post('/api/schedules/a"b/run')
    finish(database, claim(database, RUNNER), "failed", "It broke.")
    for device in ("H100", "B200", "B200"):
        client.post("/api/jobs", json=JOB | {"device": device})
    for number in (1, 2, 99):
        client.get(f"/api/jobs/{number}")
    searched(time=0.5)
    searched("run = 2\n", "waiting")
    found = scrape(client)
    expected = {
        ("database_up",): 1,
        ("jobs", "queued"): 3,
        ("jobs", "failed"): 1,
        ("jobs_unserved",): 2,
        ("runners",): 2,
        ("devices", "H100", "free"): 5,
        ("devices", "H100", "busy"): 3,
        ("devices", "H100", "unusable"): 4,
        ("approvals_waiting",): 1,
        ("notices_waiting",): 1,
        ("schedule_failing", 'a"b'): 1,
        ("release_speedup", softmax_on_cpu[1].kind, "softmax"): pytest.approx(4),
        ("http_requests_total", "GET", "/api/jobs/{id}", "200"): 2,
        ("http_requests_total", "GET", "/api/jobs/{id}", "404"): 1,
    }
    assert {key: found.get(key) for key in expected} == expected
    assert found["oldest_queued_seconds",] > 0
    assert len(client.get("/api/workers").json()["devices"]) == len(OFFERS)


@pytest.mark.parametrize("any_database", ["sqlite"], indirect=True)
def test_a_database_that_fails_is_a_503_that_does_not_say_where_it_is(client, stranger, home):
    (home / "warpsmith.db").write_bytes(b"no database" * 1000)
    for response in (stranger.get("/health"), stranger.get("/api/jobs"), client.post("/api/jobs")):
        assert error_of(response) == (503, "unavailable")
        assert str(home) not in response.text
    assert scrape(stranger)["database_up",] == 0


@pytest.mark.parametrize("any_database", ["sqlite"], indirect=True)
def test_the_description_lists_the_routes_of_the_manual(client, pytestconfig):
    document = client.get("/openapi.json").json()
    routes = {f"{m.upper()} {path}" for path, each in document["paths"].items() for m in each}
    manual = (pytestconfig.rootpath / "docs" / "api.md").read_text()
    assert routes == set(re.findall(r"^\| `([A-Z]+ /\S+)`", manual, re.MULTILINE))
    assert document["components"]["securitySchemes"]["token"]["scheme"] == "bearer"
    assert "HTTPValidationError" not in document["components"]["schemas"]
