"""What the pages show."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from urllib.parse import unquote

import pytest
from sqlalchemy import text

from benchmarks.history import fill
from benchmarks.pages import addresses
from tests.service.page import HOSTILE, Page
from warpsmith.evaluators.evaluation import Baseline, Entry, Evaluation, Lead, Timing
from warpsmith.evaluators.offer import Offer
from warpsmith.kernels.candidate import Candidate
from warpsmith.service.dashboard import charts, download, links
from warpsmith.service.dashboard.tree import as_tree, nodes_of
from warpsmith.storage.approvals import find_approval
from warpsmith.storage.deployments import Deployment, add_deployment
from warpsmith.storage.endpoints import add_start, list_endpoints
from warpsmith.storage.events import add_event
from warpsmith.storage.exchange import Move, Reply, Request
from warpsmith.storage.jobs import add_job
from warpsmith.storage.journal import Journal, add_run
from warpsmith.storage.mail import deliver
from warpsmith.storage.overview import list_ops
from warpsmith.storage.plan import Plan
from warpsmith.storage.queries import current_releases, find_run
from warpsmith.storage.records import Attempt, Route
from warpsmith.storage.releases import releases_to_export
from warpsmith.storage.rollback import roll_back
from warpsmith.storage.run_list import list_runs
from warpsmith.storage.run_parts import candidates_and_attempts
from warpsmith.storage.runners import Runner, report_alive
from warpsmith.storage.schedules import NewSchedule, add_schedule
from warpsmith.storage.tables import ApprovalRow
from warpsmith.storage.work import Submission

BASELINE = Baseline(floor=0.5, eager=8, compiled=4)


@pytest.fixture
def store(database, softmax_on_cpu):
    """A finished run, with a release unless its kernel's `time` is None."""

    def store(name="softmax", kind="GPU", time=2.0, evidence="clock", source="run = 1\n", **about):
        task, device = softmax_on_cpu
        context = task.context.model_copy(update={"name": name})
        task = task.model_copy(update={"context": context, "workloads": task.workloads[:1]})
        device = device.model_copy(update={"kind": kind, **about})
        journal = Journal(database, add_run(database, "optimize", task, device, Plan(model=name)))
        journal.set_baselines([BASELINE])
        if time:
            figures = {"time": time, "lower_bound": 1.1, "wall": 1, "baseline_wall": 1}
            lead = Lead(workload=0, baseline=BASELINE, evidence=evidence, **figures)
            candidate = Candidate(name=name, source=source, origin="library")
            journal.add_attempt(judged(candidate, time=time))
            journal.add_attempt(judged(candidate, stage="confirm", leads=[lead]), [lead])
            entry = Entry(candidate=candidate, config={})
            route = Route(workload=task.workloads[0], runs="winner", entry=entry, lead=lead)
            journal.add_release([route])
        journal.end("finished")
        return journal

    return store


def judged(candidate, verdict="correct", time=None, stage="examine", reason="", **more):
    timings = [Timing(time=time, mean=time, device=time, wall=time)] if time else []
    evaluation = Evaluation(stage=stage, verdict=verdict, reason=reason, timings=timings, **more)
    return Attempt(candidate=candidate, evaluation=evaluation)


def crawl(client):
    """Every page that a link leads to. None may be an error."""
    left, pages = ["/"], {}
    while left:
        if (address := left.pop()) not in pages and not re.search("^/static|/download", address):
            pages[address] = page = Page(client.get(address))
            left += filter(None, (link.partition("#")[0] for link in page.all("href")))
    return pages


@pytest.mark.parametrize(
    "name", ["", "runs", "jobs", "schedules", "approvals", "workers", "endpoints"]
)
def test_an_empty_page_says_what_to_do_next(stranger, name):
    advice = stranger.get(f"/{name}").text.partition('class="empty"')[2]
    assert re.search('href="/new-|<code>warpsmith ', advice)


class TestOnEachDatabase:
    @pytest.fixture
    def database(self, any_database):
        return any_database

    def test_what_users_and_models_wrote_stays_text(self, client, database, store):
        wild = f"{HOSTILE}</pre></textarea>\0\u202e"
        store(HOSTILE, kind=f"{HOSTILE}/..", source=f"run = 1 # {wild}\n")
        journal = store(HOSTILE, kind=f"{HOSTILE}/..", time=1.0, source=f"run = 2 # {wild}\n")
        [release] = current_releases(database)
        parent = release.routes[0].entry.candidate.digest
        child = Candidate(name="reply_1", source=wild, origin="model", parent=parent)
        journal.add_attempt(judged(child, "crashed", reason=f"`{wild}`", config={wild: wild}))
        move, messages = Move(kind="explore", strategy=wild), [{"role": wild, "content": wild}]
        journal.add_request(
            Request(key="k", number=1, round=1, move=move, brevity=0, messages=messages)
        )
        deliver(database, "k", Reply(model=wild, text=wild))
        journal.end("failed", f"{wild}\ud800")
        work = {"target": f"{HOSTILE}.py", "files": {f"{HOSTILE}.py": ""}, "device": HOSTILE}
        job = add_job(database, Submission(**work, model=HOSTILE), wild)
        add_schedule(database, NewSchedule(**work, name=HOSTILE, cron="0 3 * * *"), wild)
        place = {"name": HOSTILE, "device_kind": release.device.kind, "run_id": journal.run}
        entry = {"entry": {"candidate": child.model_dump()}, "waits_after": 2}
        routes = [release.routes[0].model_dump(mode="json") | entry]
        with database.transaction() as session:
            add_event(session, job.id, wild)
            session.add(ApprovalRow(**place, routes=routes, state="waiting"))
        add_start(database, f"../{wild}", release.device.kind, {"model": wild, wild: {wild: 1}})
        about = {"endpoint": f"../{wild}", "device_kind": release.device.kind, "speedup": None}
        add_deployment(
            database, Deployment(**about, releases={HOSTILE: 1}, outcome="refused", reason=wild)
        )
        offer = Offer(
            node=wild, type="cuda", kind=wild, count=1, problem=wild, versions={wild: wild}
        )
        report_alive(database, Runner(name=wild, slots=1, offers=[offer]), 60)

        pages = crawl(client)
        for address in addresses(database).values():
            pages.setdefault(address, Page(client.get(address)))
        for address, page in pages.items():
            assert "x-evil" not in page.all("tag") and not page.all("onload"), address
            assert not re.search("[\0\u202e]", page.text), address
            assert all(re.match("/(?!/)|#", link) for link in page.all("href") + page.all("action"))
        for name in (
            "op",
            "run",
            "candidate",
            "exchange",
            "job",
            "approval",
            "endpoint",
            "workers",
        ):
            assert HOSTILE in pages[addresses(database)[name]].text, name
        assert "\\u0000\\u202e" in pages["/approvals/1"].text

    def test_each_op_is_listed_once_with_its_last_run_and_standing_release(self, database, store):
        for name, kind, time in [("b", "X", 2), ("a", "Y", 2), ("b", "X", 1), ("b", "Y", None)]:
            store(name, kind, time, source=f"run = {time}")
        store("a", "Y", None)
        roll_back(database, "b", device="X")
        found = {(op.name, op.device_kind): (op.last_run, op.speedup) for op in list_ops(database)}
        assert found == {("b", "X"): (3, 2), ("a", "Y"): (5, 2), ("b", "Y"): (4, 1)}
        runs = list_runs(database, ("b", "X"), None, 5)
        assert [(run.id, run.speedup, run.release) for run in runs] == [(3, 4, 2), (1, 2, 1)]

    def test_an_endpoint_keeps_its_gain_when_a_later_release_is_refused(self, database):
        for name, outcome, speedup in [
            ("m", "live", 1.2),
            ("m", "refused", None),
            ("o", "live", None),
        ]:
            about = {"endpoint": name, "device_kind": "X", "releases": {}, "reason": ""}
            add_deployment(database, Deployment(**about, outcome=outcome, speedup=speedup))
        add_start(database, "m", "X", {"chunk": 1})
        add_start(database, "m", "X", {"chunk": 2})
        model, ops = list_endpoints(database)
        assert (model.settings, model.last.outcome, model.live.speedup) == (
            {"chunk": 2},
            "refused",
            1.2,
        )
        assert (ops.name, ops.started, ops.last) == ("o", None, ops.live)


def test_every_page_is_labelled_and_needs_nothing_inline(client, database):
    fill(database, 100)
    pages = addresses(database)
    assert len(pages) == 27
    for address in pages.values():
        page = Page(client.get(address))
        ids, tags = page.all("id"), Counter(page.all("tag"))
        assert (tags["h1"], tags["main"], tags["style"]) == (1, 1, 0), address
        assert len(ids) == len(set(ids)) and not page.all("style"), address
        assert set(" ".join(page.all("aria-describedby")).split()) <= set(ids), address
        for tag in page.tags:
            is_field = tag["tag"] in ("input", "select", "textarea")
            if (is_field and tag.get("type") not in ("hidden", "radio")) or tag.get(
                "role"
            ) == "img":
                assert "aria-label" in tag or tag["id"] in page.all("for"), (address, tag)
            assert tag["tag"] != "script" or tag["src"].startswith("/static/")


def test_the_overview_counts_an_op_without_a_winner_and_marks_an_unclocked_lead(client, store):
    store("fast", time=1.0)
    store("unsure", time=2.0, evidence="profiler")
    store("stuck", time=None)
    shown = Page(client.get("/")).text
    assert "Mean speedup 2.00×" in shown and "Ops made faster 2 of 3" in shown
    assert "fast Release 1, just now 4.00× 50%" in shown
    assert "unsure Release 1, just now 2.00× profiler only 25%" in shown
    assert "stuck No release No winner" in shown
    assert "unsure" not in Page(client.get("/?find=STU")).text


def test_an_op_says_what_each_speedup_is_against(client, store):
    store()
    shown = Page(client.get("/ops/softmax", follow_redirects=True)).text
    assert "Speedup 2.00×" in shown and "Over eager 4.00×" in shown
    assert "Eager 8.00 µs Compiled 4.00 µs Winner 2.00 µs 2.00× over compiled 25% of" in shown


def test_a_rollback_asks_first_and_withdraws_only_what_was_seen(client, database, store):
    store(source="run = 1"), store(source="run = 2", time=1.0)
    address = links.op("softmax", "GPU", "rollback")
    question = Page(client.get(address))
    assert "Now Release 2 4.00×" in question.text and "Afterwards Release 1 2.00×" in question.text
    answer = {tag["name"]: tag["value"] for tag in question.tags if tag.get("type") == "hidden"}
    store(source="run = 3")
    assert "changed meanwhile" in Page(client.post(address, data=answer), 409).text
    for _ in range(2):  # as a double click would
        assert client.post(address, data={"to": 1, "seen": 3}).status_code == 303
    assert [release.number for release in current_releases(database)] == [1]
    client.post(address, data={"to": 0, "seen": 1})
    assert "Every release is rolled back" in Page(client.get(links.op("softmax", "GPU"))).text
    assert "Restore release 2?" in Page(client.get(f"{address}&to=2")).text


def test_a_rollback_to_what_older_software_verified_warns(client, store):
    store(source="run = 1", versions={"torch": "2.11"})
    store(source="run = 2", versions={"torch": "2.13"})
    answer = client.post(links.op("softmax", "GPU", "rollback"), data={"to": 1, "seen": 2})
    assert "Since release 1 was verified, torch" in Page(answer).text


def test_the_download_is_the_exported_file_under_its_own_name(client, database, store):
    from warpsmith.shipping.export import render_export

    store(HOSTILE, source="raise SystemExit('A kernel was run.')\n")
    response = client.get(links.to("ops", HOSTILE, "download"))
    assert response.text == render_export(releases_to_export(database))
    pattern = r"""attachment; filename="[\w .+-]+"; filename\*=UTF-8''([\w%.-]+)"""
    named = re.fullmatch(pattern, response.headers["content-disposition"], re.ASCII)
    assert unquote(named[1]) == f"{HOSTILE}.py"


def test_downloads_that_wait_leave_threads_for_the_pages(client, store, monkeypatch):
    store("kept"), store("new")
    monkeypatch.setattr(download, "_kept", {})
    monkeypatch.setattr(download, "_exported", lambda _: b"run = 1")
    client.get("/ops/kept/download")
    with ThreadPoolExecutor(download.MOST_WAITING + 1) as pool, download._one_at_a_time:
        asked = [pool.submit(client.get, "/ops/new/download") for _ in range(pool._max_workers)]
        assert "Other downloads" in Page(next(as_completed(asked, 30)).result(), 503).text
        assert client.get("/ops/kept/download").text == "run = 1"
    assert [each.result().text for each in asked].count("run = 1") == download.MOST_WAITING


def test_a_run_shows_candidates_under_their_parents_with_the_best_time_so_far(database, store):
    journal, made = store(time=None), {}
    for name, parent, verdict, time in [
        ("a", None, "correct", 3.0),
        ("b", None, "infra_error", None),
        ("c", "a", "incorrect", None),
        ("d", "a", "correct", 6.0),
        ("e", "c", "correct", 1.0),
    ]:
        made[name] = Candidate(
            name=name, source=name, origin="model", parent=parent and made[parent].digest
        )
        journal.add_attempt(judged(made[name], verdict, time))
    journal.add_candidate(Candidate(name="f", source="f", origin="model", parent="of another run"))
    run = find_run(database, journal.run)
    nodes = nodes_of(run, *candidates_and_attempts(database, run.id))
    assert [
        (n.candidate.name, n.rails, n.decisive and n.decisive.verdict) for n in as_tree(nodes)
    ] == [
        ("a", (), "correct"),
        ("c", (True,), "incorrect"),
        ("e", (True, False), "correct"),
        ("d", (False,), "correct"),
        ("b", (), "infra_error"),
        ("f", (), None),
    ]
    plot = charts.progress(run, nodes)
    assert [row[2].split()[0] for row in plot.rows] == ["3.00", "3.00", "1.00"]
    assert [mark.text for mark in plot.marks if mark.series == "failed"] == ["c: incorrect"]


@pytest.mark.parametrize(("decision", "state"), [("approve", "approved"), ("decline", "declined")])
def test_an_approval_shows_its_diff_and_is_decided_once(
    client, database, searched, decision, state
):
    searched("TILE = 1\nrun = 1\n")
    searched("TILE = 2\nrun = 1\n", becomes="waiting", time=0.5)
    with database.transaction() as session:
        row = session.get_one(ApprovalRow, 1)
        row.routes = [row.routes[0] | {"waits_after": 1}]
    page = Page(client.get("/approvals/1"))
    assert "With this code 4.00×" in page.text and "What stands 2.00×" in page.text
    assert [tag for tag in page.all("tag") if tag in ("del", "ins")] == ["del", "ins"]
    assert "1 approval waits" in Page(client.get("/")).text
    client.post(f"/approvals/1/{decision}")
    assert (find_approval(database, 1).state, find_approval(database, 1).decided_by) == (
        state,
        "writer",
    )
    assert "already" in Page(client.post("/approvals/1/approve"), 409).text


def test_a_bad_address_gets_a_page_that_says_why(client, store):
    store()
    for address, status, words in [
        ("/nowhere", 404, "no page"),
        ("/ops/sofmax", 404, "Did you mean softmax?"),
        ("/ops/softmax?device=TPU", 404, "no run on 'TPU'"),
        ("/ops/softmax?device=GPU&release=7", 404, "no release 7"),
        ("/ops/softmax/rollback?device=GPU&to=1", 409, "nothing to roll back"),
        ("/ops/other/download", 404, "no release"),
        ("/runs/2", 404, "no run 2"),
        ("/runs/1/candidates/%00", 404, "no candidate"),
        ("/runs/1/requests/0", 404, "no request 0"),
        (f"/jobs?before={10**30}", 400, "no valid before"),
        ("/jobs/1/cancel", 405, "belongs to a button"),
        ("/endpoint?name=a&device=b", 404, "no endpoint"),
    ]:
        assert words in Page(client.get(address), status).text


def test_a_database_that_fails_gets_a_page_that_keeps_its_place_secret(client, stranger, database):
    with database.transaction() as session:
        for table in ("approvals", "tokens"):
            session.execute(text(f"ALTER TABLE {table} RENAME TO gone_{table}"))
    for visitor in (stranger, client):
        shown = Page(visitor.get("/"), 503).text
        assert "The database does not answer" in shown and database.location not in shown


def test_a_first_winner_that_waits_is_not_called_missing(client, searched):
    searched(becomes="waiting")
    for address in ("/", "/ops/softmax"):
        page = Page(client.get(address, follow_redirects=True))
        assert "/approvals/1" in page.all("href") and "No winner" not in page.text
