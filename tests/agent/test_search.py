"""Searches with a real judge in this process, and a scripted model."""

import threading
from contextlib import closing

import pytest

from warpsmith.agent.campaign import Campaign
from warpsmith.agent.provider.courier import Courier
from warpsmith.errors import ProviderFailed
from warpsmith.evaluators.evaluation import Task
from warpsmith.kernels.catalog import read_target
from warpsmith.storage.database import Database
from warpsmith.storage.journal import add_run
from warpsmith.storage.mail import exchanges_of
from warpsmith.storage.plan import Plan
from warpsmith.storage.queries import attempts_of, find_run
from warpsmith.workers.workers import open_workers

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
    with open_workers("cpu", one_is_enough=True) as workers:
        yield workers


@pytest.fixture
def database():
    with closing(Database()) as database:
        yield database


@pytest.fixture
def listener():
    return Listener()


@pytest.fixture
def search(workers, database, listener, context_file):
    """Starts a run, or goes on with it."""

    def carry_on(run=None, **plan):
        if not run:
            task = Task.of(read_target(context_file()), "cpu", 60)
            number = add_run(database, "optimize", task, workers.device, Plan(model="m", **plan))
            run = find_run(database, number)
        courier = Courier(database, listener.note)
        courier.prepare(run.plan)
        campaign = Campaign(database, workers, courier, listener)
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
    provider.script = [WRONG, WRONG.replace("def run(x):", '"""New."""\ndef run(x):  # better')]
    run, _ = search(parallel=1, patience=2)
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
    verdicts = [attempt.evaluation.verdict for attempt in attempts_of(database, run.id)]
    assert verdicts == ["incorrect", "correct"]


def test_an_overflow_costs_no_request(search, provider, database):
    provider.script = [(400, {"error": {"code": "context_length_exceeded"}}), WRONG]
    run, _ = search(parallel=1, max_requests=1)
    assert [each.request.brevity for each in exchanges_of(database, run.id)] == [0, 1]
    assert (run.status, run.usage.replies, run.candidates) == ("finished", 1, 1)


def test_a_spent_budget_of_time_ends_the_run_before_any_request(search, provider):
    run, _ = search(max_seconds=0.001)
    assert (run.status, run.reason, provider.requests) == ("finished", "Its 0.001 s are spent.", [])
    assert run.seconds > 0


def test_the_key_reaches_neither_a_candidate_nor_the_database(search, provider, monkeypatch, home):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    code = "import os\nraise ValueError(os.environ.get('OPENAI_API_KEY'))"
    spy = f"An echo: sk-very-secret\n```python\n{code}\n```"
    provider.script = [spy, (403, {"error": {"message": "sk-very-secret is barred"}})]
    run, _ = search(parallel=1)
    assert "ValueError: None" in provider.requests[1]["messages"][-1]["content"]
    assert "[key] is barred" in run.reason
    assert b"very-secret" not in (home / "warpsmith.db").read_bytes()
