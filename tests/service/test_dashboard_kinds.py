"""The pages of runs and releases other than a plain search with a winner."""

import pytest

from tests.service.page import Page
from tests.service.test_dashboard import crawl, judged
from warpsmith.context.context import Workload
from warpsmith.evaluators.evaluation import Baseline, Entry, Lead
from warpsmith.evaluators.profile import Kernel, Profile
from warpsmith.kernels.candidate import Candidate
from warpsmith.storage.deployments import Deployment, add_deployment
from warpsmith.storage.journal import Journal, add_bench, add_run
from warpsmith.storage.plan import Plan
from warpsmith.storage.records import Recheck, Route

PYTORCH = Baseline(floor=0, eager=8, compiled=None)
MINE = Candidate(name="mine", source="run = 'mine'", origin="user")
THEIRS = Candidate(name="theirs", source="run = 'theirs'", origin="library")
SMALL, LARGE = Workload({"rows": 1, "columns": 8}), Workload({"rows": 9, "columns": 8})
OP = "/ops/softmax?device=GPU"


@pytest.fixture
def begin(database, softmax_on_cpu):
    def begin(command="optimize", own=None, batch_invariant=None, in_bench=False):
        task, device = softmax_on_cpu
        context = task.context.model_copy(update={"batch_invariant": batch_invariant})
        task = task.model_copy(update={"context": context, "workloads": (SMALL,)})
        device = device.model_copy(update={"kind": "GPU"})
        if in_bench:
            return add_bench(database, "folder", [task], {}, device, Plan())
        return Journal(database, add_run(database, command, task, device, Plan(own=own)))

    return begin


def confirmed(journal, candidate, time, baseline=PYTORCH):
    """Its route. The sandbox claims half the time that the judge then measures."""
    figures = {"lower_bound": 0.9 * baseline.best / time, "wall": 1, "baseline_wall": 1}
    lead = Lead(workload=0, baseline=baseline, time=time, evidence="clock", **figures)
    is_own = candidate.origin == "user"
    journal.add_attempt(judged(candidate, time=time / 2))
    journal.add_attempt(judged(candidate, stage="confirm", leads=[lead]), [] if is_own else [lead])
    entry = Entry(candidate=candidate, config={})
    return Route(workload=SMALL, runs="own" if is_own else "winner", entry=entry, lead=lead)


def test_a_check_shows_what_it_measured_although_it_makes_no_survey(client, begin):
    confirmed(journal := begin("check"), MINE, time=2.0)
    journal.end("finished")
    shown = Page(client.get("/runs/1")).text
    assert "Speedup 4.00× Of the checked file" in shown
    assert "Eager 8.00 µs Checked file 2.00 µs" in shown
    assert "No winner" not in shown + Page(client.get("/runs")).text
    assert "4.00× at least 3.60×" in Page(client.get(f"/runs/1/candidates/{MINE.digest}")).text


def test_a_measured_configuration_goes_before_one_that_claims_less(client, begin):
    (journal := begin()).set_baselines([PYTORCH])
    confirmed(journal, THEIRS, time=2.0)
    journal.add_attempt(judged(THEIRS, time=1.9, stage="tune", config={"block": 2}))
    assert "theirs from the library Winner 4.00× –" in Page(client.get("/runs/1")).text


def test_an_endpoints_releases_do_not_repeat_its_name(client, database):
    about = {"endpoint": "m", "device_kind": "GPU", "outcome": "live", "reason": ""}
    add_deployment(database, Deployment(**about, releases={"m_rope": 2, "mine": 1}, speedup=2))
    page = Page(client.get("/endpoint?name=m&device=GPU"))
    assert "When rope #2 , mine #1" in page.text
    assert "/ops/m_rope?device=GPU&release=2" in page.all("href")


def test_the_users_kernel_is_part_of_the_baseline_and_no_second_workload(client, begin):
    journal, with_own = begin(own=MINE), PYTORCH.model_copy(update={"own": 2.0})
    own = confirmed(journal, MINE, time=2.0)
    journal.set_baselines([with_own])
    assert "The baseline takes 2.00 µs" in Page(client.get("/runs/1")).text
    journal.add_release([confirmed(journal, THEIRS, 1.0, with_own), own])
    shown = Page(client.get("/runs/1")).text
    assert "mine your own Correct 1.00×" in shown and "Winner 2.00×" in shown
    shown = Page(client.get(OP)).text
    assert "Speedup 2.00×" in shown and "Over eager 8.00×" in shown
    assert "Workloads won 1 of 1" in shown
    assert "No winner" not in shown and "theirs mine" in shown


def test_a_workload_that_was_given_back_to_eager_counts_against_the_gain_over_eager(client, begin):
    journal = begin()
    journal.add_release([confirmed(journal, THEIRS, 2.0), Route(workload=LARGE, runs="eager")])
    shown = Page(client.get(OP)).text
    assert "Speedup 2.00×" in shown and "Over eager 2.00×" in shown


def test_an_invariant_kernel_that_is_slower_has_won_nothing(client, begin):
    journal = begin(batch_invariant="rows")
    journal.add_release([confirmed(journal, THEIRS, time=16.0)])
    shown = Page(client.get(OP)).text
    assert "Speedup 0.50×" in shown and "Workloads won 0 of 1" in shown
    assert "batch invariant in rows" in shown
    assert "No op beats its baseline" in Page(client.get("/")).text


def test_every_kind_of_run_and_release_has_its_pages(client, begin):
    begin(in_bench=True)
    begin().end("invalid", "The reference fails.")
    begin("brief").end("finished")
    begin("check").add_attempt(judged(MINE, time=1.0))
    journal = begin("mcp")
    journal.set_baselines([PYTORCH])
    route = confirmed(journal, THEIRS, time=2.0)
    kernels = [Kernel(name="k", op="", time=3), Kernel(name="c", op="aten::mm", time=1)]
    journal.add_attempt(judged(THEIRS, stage="profile", profiles=[Profile(kernels=kernels)]))
    journal.add_candidate(Candidate(name="late", source="run = 3", origin="model"))
    journal.add_release([route])
    journal.set_recheck(route, Recheck(run=5, versions={}, outcome="fails", reason="It crashes."))
    journal.add_release([Route(workload=SMALL, runs="eager")])
    journal.end("interrupted")

    pages = {address: page.text for address, page in crawl(client).items()}
    assert "It has judged none." in pages["/runs/2"]
    assert "late from a model Not judged" in pages["/runs/5"]
    assert "at least 3.60× 75%" in pages[f"/runs/5/candidates/{THEIRS.digest}"]
    assert "It crashes." in pages[f"{OP}&release=1"]
    assert "No winner. PyTorch eager runs." in pages[OP]
