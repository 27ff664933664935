"""The forms and buttons for jobs, schedules and signing in."""

import pytest

from tests.service.page import HOSTILE, Page
from warpsmith.service.dashboard import links
from warpsmith.storage.jobs import files_of, find_job, list_jobs
from warpsmith.storage.schedules import NewSchedule, add_schedule, find_schedule, list_schedules

CONTEXT = "import torch\nfrom scale import K\ncontext = None\n"


def test_a_job_is_submitted_cancelled_and_retried(client, database):
    typed = {"op": "softmax", "workloads": "rows=1\r\n\r\nrows=2", "model": " m ", "priority": "-3"}
    typed |= {"max_cost": "2.5", "prompt_price": "1", "reply_price": "10", "device": ""}
    assert client.post("/new-job", data=typed).headers["location"] == "/jobs/1"
    job = find_job(database, 1)
    assert (job.priority, job.author, job.work.workloads) == (-3, "writer", ("rows=1", "rows=2"))
    assert (job.work.model, job.work.price, job.work.device) == ("m", (1, 10), None)
    assert "No service takes jobs" in Page(client.get("/")).text
    assert "data-live" in Page(client.get("/jobs/1")).by_id("main")
    client.post("/jobs/1/cancel")
    assert "data-live" not in Page(client.get("/jobs/1")).by_id("main")
    assert client.post("/jobs/1/retry").headers["location"] == "/jobs/2"


@pytest.mark.parametrize(
    ("typed", "field"),
    [
        ({"name": ""}, "name"),
        ({"name": "a/b"}, "name"),
        ({"name": "taken"}, "name"),
        ({"cron": "0 3 31 2 *"}, "cron"),
        ({"cron": ""}, "cron"),
        ({"zone": "Europe/Berlim"}, "zone"),
        ({"op": "sofmax"}, "op"),
        ({"source": "model", "hub_name": "llama"}, "hub_name"),
        ({"source": "files"}, "files"),
        ({"dtype": "int4"}, "dtype"),
        ({"workloads": "rows=8\nrows"}, "workloads"),
        ({"max_requests": "many"}, "max_requests"),
        ({"max_seconds": "nan"}, "max_seconds"),
        ({"max_cost": "1", "prompt_price": "1"}, "reply_price"),
        ({"prompt_price": "1", "reply_price": "-1"}, "reply_price"),
        ({"fallback_model": "m"}, "model"),
        ({"webhook": "ftp://127.0.0.1"}, "webhook"),
    ],
)
def test_a_fault_is_told_beside_its_field_and_nothing_typed_is_lost(client, database, typed, field):
    add_schedule(database, NewSchedule(name="taken", cron="0 3 * * *", target="softmax"), "")
    typed = {"name": "n", "cron": "0 3 * * *", "op": "softmax", "device": HOSTILE} | typed
    page = Page(client.post("/new-schedule", data=typed), 422)
    assert page.faulty == [field] and "?." not in page.text
    assert f"#{field}" in page.all("href")
    assert f"{field}-fault" in page.by_id(field)["aria-describedby"]
    for name in typed.keys() - {"source", "op", "dtype", "workloads"}:
        assert page.by_id(name)["value"] == typed[name]
    assert len(list_schedules(database)) == 1


def test_uploaded_files_are_kept_through_a_fault_and_never_run(client, database):
    chosen = {"my op é.py": CONTEXT, "scale.py": "raise SystemExit('\u202e')\r\n"}
    folder = {"pkg/__init__.py": "", "pkg/.venv/a.py": "", "pkg/a.pyc": b"\xff"}
    files = [
        (field, each)
        for field, given in [("files", chosen), ("folder", folder)]
        for each in given.items()
    ]
    page = Page(client.post("/new-job", data={"source": "files", "own": "x.py"}, files=files), 422)
    assert page.faulty == ["own"]
    [kept] = [tag["value"] for tag in page.tags if tag.get("name") == "kept"]
    client.post("/new-job", data={"source": "files", "kept": kept})
    assert find_job(database, 1).work.target == "my op é.py"
    assert files_of(database, 1) == chosen | {"pkg/__init__.py": ""}


@pytest.mark.parametrize(
    ("files", "field"),
    [
        ({"a.py": b"\xff"}, "files"),
        ({"../a.py": CONTEXT}, "files"),
        ({"a.py": CONTEXT, "b.py": CONTEXT}, "main_file"),
    ],
)
def test_files_that_make_no_job_are_refused(client, database, files, field):
    sent = [("files", each) for each in files.items()]
    page = Page(client.post("/new-job", data={"source": "files"}, files=sent), 422)
    assert page.faulty == [field] and not list_jobs(database)


def test_a_schedule_shows_its_next_time_in_its_zone_and_obeys_its_buttons(client, database):
    typed = {"name": HOSTILE, "cron": "30 3 * * *", "zone": "Asia/Tokyo", "op": "softmax"}
    page = Page(client.post("/new-schedule", data=typed, follow_redirects=True))
    assert "03:30 JST" in page.text
    here = links.to("schedules", HOSTILE)
    for change, is_paused in [("pause", True), ("resume", False)]:
        client.post(f"{here}/{change}")
        assert (find_schedule(database, HOSTILE).due is None) == is_paused
    assert client.post(f"{here}/run").headers["location"] == "/jobs/1"
    assert "never overlap" in Page(client.post(f"{here}/run"), 409).text
    client.post(f"{here}/remove")
    assert not list_schedules(database)


@pytest.mark.parametrize(
    ("asked", "reached"),
    [
        ("/jobs?status=failed", "/jobs?status=failed"),
        *(
            (address, "/")
            for address in ("//x.test", "/\\x.test", "/\t/x.test", "http://x.test", "")
        ),
    ],
)
def test_signing_in_leads_back_but_never_to_another_site(stranger, write_token, asked, reached):
    assert stranger.get("/new-job").headers["location"] == "/sign-in?next=%2Fnew-job"
    assert Page(stranger.post("/sign-in", data={"token": "wrong"}), 422).faulty == ["token"]
    answer = stranger.post("/sign-in", data={"token": write_token, "next": asked})
    assert answer.headers["location"] == reached
    assert stranger.get("/new-job").status_code == 200
    stranger.post("/sign-out")
    assert stranger.get("/new-job").status_code == 303
