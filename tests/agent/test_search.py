"""Searches with a real judge in this process, and a scripted model."""

import math
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.test_optimize import QUICK, WASTEFUL, WORKLOADS, fenced
from warpsmith import Workload
from warpsmith.agent.campaign import Campaign
from warpsmith.agent.desk import Desk
from warpsmith.agent.provider.courier import Courier
from warpsmith.errors import Disturbed, InfraError, InvalidTask, ProviderFailed
from warpsmith.evaluators.evaluation import Entry, Task
from warpsmith.evaluators.lookout import Lookout
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import library_kernels, read_target
from warpsmith.storage.approvals import approve
from warpsmith.storage.journal import Journal, add_run
from warpsmith.storage.mail import exchanges_of
from warpsmith.storage.plan import Plan
from warpsmith.storage.queries import attempts_of, find_run
from warpsmith.storage.releases import all_releases
from warpsmith.workers.workers import open_workers

KEY = "sk-very-secret"
SLOW = "```python\ndef run(x):\n    return [x.tanh() for _ in range(300)][0]\n```"
WRONG = SLOW.replace("tanh", "sin")


class Listener:
    def __init__(self):
        self.notes, self.has_judged = [], threading.Event()

    def doing(self, activity): ...

    def note(self, text):
        self.notes.append(text)

    def judged(self, attempt):
        self.has_judged.set()


@pytest.fixture(scope="module")
def workers():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", KEY)  # before any sandbox starts
        with open_workers("cpu", one_is_enough=True) as workers:
            yield workers


@pytest.fixture
def listener():
    return Listener()


@pytest.fixture
def search(workers, database, listener, context_file):
    """Starts a run, or goes on with it."""

    def carry_on(run=None, deadline=math.inf, **plan):
        if not run:
            task = Task.of(read_target(context_file()), "cpu", 60)
            number = add_run(database, "optimize", task, workers.device, Plan(model="m", **plan))
            run = find_run(database, number)
        courier = Courier(database, listener.note)
        courier.prepare(run.plan)
        campaign = Campaign(database, workers, courier, listener, deadline)
        campaign.carry_on([run])
        return find_run(database, run.id), campaign.error

    return carry_on


def test_requests_are_in_flight_together_and_while_a_reply_is_judged(search, provider, listener):
    together = threading.Barrier(2, timeout=120)

    def early():
        together.wait()
        return WRONG

    def late():
        together.wait()
        return "Judged in the meantime." if listener.has_judged.wait(120) else (400, {})

    provider.script = [early, late]
    run, error = search(max_requests=2)
    assert (run.status, run.candidates, error) == ("finished", 2, None)
    assert "requests, 2, is spent" in run.reason


def test_a_duplicate_is_not_judged_and_a_plateau_ends_the_run(search, provider, listener):
    provider.script = [SLOW, SLOW.replace("def run(x):", '"""New."""\ndef run(x):  # better')]
    run, _ = search(parallel=1, patience=1)
    assert (run.candidates, run.usage.replies) == (1, 2)
    assert "plateau" in run.reason
    assert "reply_2 repeats reply_1." in listener.notes


def test_a_run_goes_on_after_its_provider_failed_and_repeats_nothing(search, provider, database):
    provider.script = [WRONG, (402, {"error": {"message": "out of credit"}}), SLOW]
    run, error = search(parallel=1, max_requests=2)
    assert (run.status, type(error)) == ("failed", ProviderFailed)
    assert "out of credit" in run.reason
    run, error = search(run)
    assert (run.status, error) == ("finished", None)
    assert provider.requests[2] == provider.requests[1]
    assert verdicts_of(database, run) == ["incorrect", "correct"]


def test_an_overflow_costs_no_request(search, provider, database):
    provider.script = [(400, {"error": {"code": "context_length_exceeded"}}), WRONG]
    run, _ = search(parallel=1, max_requests=1)
    assert [each.request.brevity for each in exchanges_of(database, run.id)] == [0, 1]
    assert (run.status, run.usage.replies, run.candidates) == ("finished", 1, 1)


def test_a_spent_budget_of_time_ends_the_run_before_any_request(search, provider):
    run, _ = search(max_seconds=0.001)
    assert (run.status, run.reason, provider.requests) == ("finished", "Its 0.001 s are spent.", [])
    assert run.seconds > 0


def test_the_key_reaches_neither_a_candidate_nor_the_database(search, provider, home):
    code = "import os\nraise ValueError(os.environ.get('OPENAI_API_KEY'))"
    spy = f"An echo: {KEY}\n```python\n{code}\n```"
    provider.script = [spy, (403, {"error": {"message": f"{KEY} is barred"}})]
    run, _ = search(parallel=1)
    assert "ValueError: None" in provider.requests[1]["messages"][-1]["content"]
    assert "[key] is barred" in run.reason
    assert b"very-secret" not in (home / "warpsmith.db").read_bytes()


def verdicts_of(database, run):
    return [attempt.evaluation.verdict for attempt in attempts_of(database, run.id)]


@pytest.mark.parametrize(("fault", "kind"), [(Disturbed, InfraError), (InvalidTask, InvalidTask)])
def test_a_reply_that_the_machine_fails_to_judge_is_left_for_resume(
    search, provider, database, monkeypatch, fault, kind
):
    def disturbed(*_):
        raise fault("The device is in other use.")

    with monkeypatch.context() as patch:
        provider.script = [WRONG, lambda: patch.setattr(Lookout, "steady", disturbed) or SLOW]
        run, error = search(parallel=1, max_requests=2)
    assert (run.status, type(error), "in other use" in run.reason) == ("failed", kind, True)
    run, error = search(run)
    assert (run.status, error, verdicts_of(database, run)[-1]) == ("finished", None, "correct")


def test_a_time_limit_inside_a_run_leaves_the_other_replies_for_resume(
    search, provider, database, listener, monkeypatch
):
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 1e6 * listener.has_judged.is_set())
    monkeypatch.setattr("warpsmith.agent.clock.time", clock)
    provider.script = [WRONG, SLOW]
    run, _ = search(deadline=time.monotonic() + 1e5, parallel=1, max_requests=2)
    assert (run.status, run.candidates) == ("interrupted", 1)
    run, _ = search(run)
    assert (run.status, verdicts_of(database, run)) == ("finished", ["incorrect", "correct"])


def test_an_outside_agent_may_submit_a_kernel_of_the_library(
    workers, database, listener, context_file, monkeypatch
):
    wrong = library_kernels("softmax")["cpp"].model_copy(update={"source": "run = abs\n"})
    proposals = [Entry(candidate=wrong)]
    monkeypatch.setattr("warpsmith.agent.desk.library_proposals", lambda *_: proposals)
    with closing(Desk("mcp", database, workers, listener, 60)) as desk:
        judgement = desk.submit(read_target(context_file()), f"{wrong.source}# mine\n")
    assert (judgement.name, judgement.verdict) == (wrong.name, "incorrect")


def test_a_winner_waits_for_approval_and_is_verified_again_after_an_upgrade(
    search, provider, workers, database, context_file, monkeypatch
):
    def night(**plan):
        task = Task.of(read_target(context_file(WASTEFUL, workloads=WORKLOADS)), "cpu", 60)
        run = add_run(database, "optimize", task, workers.device, Plan(needs_approval=True, **plan))
        return search(find_run(database, run))[0]

    provider.script = [fenced(QUICK)]
    first = night(model="m", max_requests=1)
    assert (first.approval, all_releases(database)) == (1, [])
    approve(database, 1, "someone")
    [route] = all_releases(database)[0].routes
    source = f"from torch import what_the_upgrade_removed\n{QUICK}"
    entry = Entry(candidate=Candidate(name="aged", source=source, origin="model"), config={})
    elsewhere = {"workload": Workload({"rows": 4, "columns": 64}), "entry": entry}
    Journal(database, first.id).add_release([route, route.model_copy(update=elsewhere)])

    upgraded = {"versions": workers.device.versions | {"torch": "99"}}
    monkeypatch.setattr(workers, "device", workers.device.model_copy(update=upgraded))
    assert night().release == 3
    _, before, after = all_releases(database)
    assert "aged has the verdict build_error" in before.routes[1].fault
    assert [each.runs for each in after.routes] == ["winner", "eager"]
    assert after.routes[0].verified_under["torch"] == "99"
