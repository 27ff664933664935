"""The dashboard in real Chromium."""

import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from benchmarks.browser import chromium
from benchmarks.pages import service
from warpsmith.storage.events import add_event
from warpsmith.storage.jobs import add_job, cancel_job
from warpsmith.storage.releases import all_releases
from warpsmith.storage.work import Submission

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")

JOB_MILLISECONDS = 600_000


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """The test fails if a page logs an error, or asks another host for anything."""
    faults, pages = [], []

    def visit(url, **options):
        pages.append(page := browser.new_page(base_url=url, **options))
        page.on("console", lambda m: m.type in ("error", "warning") and faults.append(m.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda r: r.url.startswith(f"{url}/") or faults.append(r.url))
        return page

    yield visit
    for page in pages:
        page.close()
    assert faults == []


@pytest.fixture
def started(tmp_path):
    """The real command: its process's id, its URL and its first token."""
    with service(log := tmp_path / "log") as (pid, url):
        yield pid, url, re.search(r"ws_\S+", log.read_text())[0]


@pytest.mark.ray
def test_a_scheduled_job_finds_a_winner_that_is_read_and_rolled_back(started, visit, database):
    pid, url, token = started
    page = visit(url)
    page.goto("/schedules")
    page.get_by_role("link", name="Create a schedule").click()
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()

    page.get_by_label("Name", exact=True).fill("every night é %41?")
    page.get_by_label("Cron expression").fill("0 3 29 2 *")
    page.get_by_label("Time zone").fill("Europe/Berlin")
    page.get_by_label("Op", exact=True).select_option("cross_entropy")
    page.get_by_label("Device").fill("cpu")
    page.get_by_label("Workloads").fill("rows=16,vocab=4096\nrows=4,vocab=32000")
    page.get_by_role("button", name="Create the schedule").click()
    expect(page.get_by_text(re.compile(r"Next on \w+ 29 Feb \d+, 03:00 CET"))).to_be_visible()
    page.get_by_role("button", name="Run now").click()

    # From here on nothing reloads the page, so only its live updates can show the job's end.
    page.wait_for_url("/jobs/1")
    page.evaluate("window.isFirstLoad = true")
    expect(page.get_by_role("button", name="Retry")).to_be_visible(timeout=JOB_MILLISECONDS)
    expect(page.get_by_role("log")).to_contain_text("Release 1 of cross_entropy")
    assert page.evaluate("window.isFirstLoad")

    page.get_by_role("link", name="#1 cross_entropy").click()
    expect(page.get_by_role("row", name="cross_entropy_cpp")).to_contain_text("Winner")
    page.get_by_role("link", name="Open release 1").click()
    expect(page.get_by_role("img", name="under the device's roof")).to_be_visible()
    [release] = all_releases(database)
    shown = page.get_by_role("group", name="The code of cross_entropy_cpp")
    assert shown.text_content() == release.routes[0].entry.candidate.source
    with page.expect_download() as download:
        page.get_by_role("link", name="Download .py").click()
    assert download.value.suggested_filename == "cross_entropy.py"
    assert "def run(" in Path(download.value.path()).read_text()

    page.get_by_role("link", name="Roll back").click()
    assert not all_releases(database)[0].withdrawn
    page.get_by_role("button", name="Roll back").click()
    expect(page.get_by_role("heading", name="Every release is rolled back")).to_be_visible()
    assert all_releases(database)[0].withdrawn
    assert "libtorch" not in Path(f"/proc/{pid}/maps").read_text()


def test_a_phone_works_by_keyboard_and_updates_leave_the_focus_alone(served, visit, database):
    add_job(database, Submission(target="softmax"), "someone")
    page = visit(served.url, viewport={"width": 360, "height": 740})
    page.goto("/jobs/1")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("main")).to_be_focused()

    log = page.get_by_role("log")
    log.focus()
    with database.transaction() as session:
        add_event(session, 1, "<b>It began.</b>" + "!" * 300)
    cancel_job(database, 1, "someone")
    expect(log).to_contain_text("<b>It began.</b>", timeout=30_000)
    expect(page.get_by_role("link", name="Retry")).to_be_visible(timeout=30_000)
    expect(log).to_be_focused()
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.get_by_role("button", name="Menu").press("Enter")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    page.wait_for_url("/runs")
