"""One budget over a model's parts, and the gain that is expected of them."""

import json
from collections import Counter
from uuid import uuid4

import pytest

from warpsmith.agent.allotment import Allotment
from warpsmith.agent.gain import estimate
from warpsmith.agent.history import History
from warpsmith.context.capture import Capture, Occurrence, Part
from warpsmith.evaluators.evaluation import Evaluation, Lead
from warpsmith.storage.exchange import Move, Reply, Request
from warpsmith.storage.journal import Journal, add_bench
from warpsmith.storage.mail import deliver
from warpsmith.storage.queries import find_bench
from warpsmith.storage.records import Attempt, Route


@pytest.fixture
def model(database, story, context_file):
    """Each part takes 120 eagerly and 100 compiled, and has a floor of 10."""

    def make(times, **plan):
        stories = {name: story(target=context_file(name=name), **plan) for name in times}
        parts = [
            Part(
                name=name,
                digest="",
                modules=(),
                occurrences=[
                    Occurrence(sizes=each.task.workloads[0].sizes, times={"decode": times[name]})
                ],
            )
            for name, each in stories.items()
        ]
        capture = Capture(
            model="m", device_kind="", totals={"decode": 1200}, parts=parts, left_out={}
        )
        tasks, first = [each.task for each in stories.values()], next(iter(stories.values()))
        add_bench(database, "f", tasks, {}, first.device, first.plan, capture)
        for run in find_bench(database, 1).runs:
            Journal(database, run.id).set_survey(first.survey)
        return first

    return make


def win(database, run, history, time):
    times = {"time": time, "lower_bound": 1.1, "wall": 1, "baseline_wall": 1}
    lead = Lead(workload=0, baseline=history.baselines[0], evidence="clock", **times)
    evaluation = Evaluation(stage="confirm", verdict="correct", reason="", leads=[lead])
    attempt = Attempt(candidate=history.tried("fast", time), evaluation=evaluation)
    Journal(database, run).add_attempt(history.attempts[-1])
    Journal(database, run).add_attempt(attempt, [lead])


def spend(database, answered=True, gives_up=(), seconds=0):
    """Stands in for the searches: each asks as often as its turn allows."""
    asked, turns = Counter(), []
    for run in Allotment(database, 1).turns():
        turns.append(run)
        journal, name = Journal(database, run.id), run.task.context.name
        history = History.load(database, run.id)
        for number in range(len(history.asked), run.plan.max_requests * (name not in gives_up)):
            fields = {"round": 1, "move": Move(kind="explore"), "brevity": 0, "messages": ()}
            journal.add_request(request := Request(key=uuid4().hex, number=number, **fields))
            asked[name] += 1
            if answered:
                deliver(database, request.key, Reply(model="m", completion_tokens=1000))
        journal.set_seconds(run.seconds + seconds)
        journal.end("waiting" if History.load(database, run.id).pending else "finished")
    return asked, turns


def test_requests_go_where_the_most_is_left_to_gain(database, model):
    history = model({"at_floor": 600, "large": 400, "small": 130, "tiny": 10}, max_requests=14)
    win(database, 1, history, 10)
    asked, turns = spend(database)
    assert asked == {"large": 11, "small": 3}
    assert [run.plan.model for run in turns[:5]] == [None] * 4 + ["m"]  # the library comes first
    assert not spend(database)[1]


def test_a_part_that_gives_up_leaves_its_requests_to_the_others(database, model):
    model({"large": 900, "small": 10}, max_requests=6)
    assert spend(database, gives_up=["large"])[0] == {"small": 6}


def test_a_batch_keeps_back_what_a_waiting_part_has_a_better_claim_to(database, model):
    model({"large": 700, "small": 300, "tiny": 10}, max_requests=12)
    assert spend(database, answered=False)[0] == {"large": 3, "small": 3}


def test_tokens_and_seconds_are_those_of_all_parts_together(database, model):
    model({"a": 600, "b": 500}, max_total_tokens=10_000, max_seconds=100)
    left = [(r.plan.max_total_tokens, r.plan.max_seconds) for r in spend(database, seconds=30)[1]]
    assert left == [(10_000, 100), (10_000, 70), (10_000, 70), (7000, 40)]


def test_a_part_is_verified_after_an_upgrade_though_the_seconds_are_spent(database, model):
    history = model({"a": 600, "b": 500, "c": 400}, max_seconds=10)
    win(database, 3, history, 50)
    [won] = find_bench(database, 1).runs[2].wins
    route = Route(workload=history.task.workloads[0], runs="winner", **dict(won))
    Journal(database, 3).add_release([route.model_copy(update={"versions": {"torch": "1"}})])
    turns = spend(database, seconds=30)[1]
    assert [(run.id, run.plan.max_seconds) for run in turns] == [(1, 10), (3, 0)]


def test_the_expected_gain_follows_each_parts_share(database, model, warpsmith_here):
    win(database, 1, model({"won": 600, "lost": 240}), 20)
    bench = find_bench(database, 1)
    expected = estimate(bench.capture, bench.runs, "decode")
    assert vars(expected) == pytest.approx({"eager": 1200, "baseline": 1060, "winners": 660})
    shown = json.loads(warpsmith_here("show", "--bench", 1, "--json").stdout)
    assert shown["speedup"] == pytest.approx(1060 / 660)
    assert not History.load(database, 1).is_in_bench  # so that earlier winners are tried
