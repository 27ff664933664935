from pathlib import Path
from types import SimpleNamespace

import pytest

from warpsmith.agent.bench import report_on
from warpsmith.agent.campaign import Campaign
from warpsmith.agent.history import History
from warpsmith.agent.library import library_proposals
from warpsmith.agent.optimize import Outcome
from warpsmith.agent.precedents import precedents
from warpsmith.agent.provider.courier import Courier
from warpsmith.agent.resume import to_go_on
from warpsmith.evaluators.evaluation import Entry, Evaluation, Lead
from warpsmith.storage.exchange import Reply
from warpsmith.storage.journal import Journal, add_bench, add_run
from warpsmith.storage.mail import deliver
from warpsmith.storage.queries import find_bench
from warpsmith.storage.records import Attempt, Route
from warpsmith.terminal.outcome import print_outcome
from warpsmith.workers.pipeline import judge_all


@pytest.fixture
def history(story, context_file):
    return story(target=context_file("return (x @ x.T).relu()"))


def new_bench(database, history, problems):
    number = add_bench(database, "f", [history.task] * problems, {}, history.device, history.plan)
    journals = [Journal(database, run.id) for run in find_bench(database, number).runs]
    for journal in journals:
        journal.set_survey(history.survey)
    return journals


def win(journal, history, time, **fields):
    candidate = history.tried(f"k{time}", time, seconds=2, **fields)
    journal.add_attempt(history.attempts[-1])
    times = {"time": time, "lower_bound": 1.1, "wall": 1, "baseline_wall": 1}
    lead = Lead(workload=0, baseline=history.baselines[0], evidence="clock", **times)
    evaluation = Evaluation(stage="confirm", verdict="correct", reason="", leads=[lead], seconds=3)
    journal.add_attempt(attempt := Attempt(candidate=candidate, evaluation=evaluation), [lead])
    return Route(workload=history.task.workloads[0], runs="winner", entry=attempt.entry, lead=lead)


def test_a_score_counts_valid_problems_round_by_round(database, history):
    improved, pytorch_alone, _, invalid = new_bench(database, history, 4)
    win(improved, history, 80, round=1)
    win(improved, history, 12.5, round=2)
    history.tried("pytorch_alone", 25, round=1, languages=(), seconds=5)
    pytorch_alone.add_attempt(history.attempts[-1])
    invalid.end("invalid")
    report = report_on(database, 1)
    scores = [(s.share_correct, s.fast_p[1.5], s.geometric_mean) for s in report.scores]
    expected = [(0, 0, 1), (1 / 3, 0, 1.25 ** (1 / 3)), (1 / 3, 1 / 3, 2)]
    assert scores == [pytest.approx(each) for each in expected]
    assert [each.run.device_seconds for each in report.standings] == [10, 5, 0, 0]


def test_a_bench_inherits_no_winner_of_the_same_problem(database, history):
    def inherited(run):
        loaded = History.load(database, run)
        winners = [each for each in precedents(loaded, database) if each.speedup]
        return len(library_proposals(loaded, database)), len(winners)

    [first] = new_bench(database, history, 1)
    first.add_release([win(first, history, 50)])
    assert inherited(new_bench(database, history, 1)[0].run) == (0, 0)
    plain = add_run(database, "optimize", history.task, history.device, history.plan)
    assert inherited(plain) == (1, 1)
    [earlier] = library_proposals(History.load(database, plain), database)
    assert earlier.candidate.origin == "release"


def test_an_invalid_run_is_tried_again_only_when_it_is_resumed_alone(database, history):
    new_bench(database, history, 2)[0].end("invalid")
    invalid, other = find_bench(database, 1).runs
    assert to_go_on([invalid, other], {}, print) == [other]
    assert to_go_on([invalid], {}, print) == [invalid]


def test_a_paused_bench_is_resumed_before_its_requests_are_answered(database, history, capsys):
    first, second = new_bench(database, history, 2)
    first.end("waiting")
    for status, words in (("interrupted", "--bench 1"), ("waiting", "--results")):
        second.end(status)
        runs = list(find_bench(database, 1).runs)
        print_outcome(database, runs, Outcome(runs, {Path("f"): 3}, None), as_json=False)
        assert f"Next: warpsmith resume {words}" in capsys.readouterr().out


def test_the_next_runs_replies_are_built_before_this_one_is_judged(database, history):
    def interrupted(requests):
        raise KeyboardInterrupt

    for number, journal in enumerate(new_bench(database, history, 3)):
        history.ask()
        journal.add_request(request := history.exchanges[-1].request)
        deliver(database, request.key, Reply(model="m", text=f"```python\nrun = {number}\n```"))
    orders, quiet = [], SimpleNamespace(doing=print, note=print)
    workers = SimpleNamespace(device=history.device, build=orders.append, map=interrupted)
    campaign = Campaign(database, workers, Courier(database, print), quiet)
    campaign.carry_on(find_bench(database, 1).runs)
    assert [(order.source, order.further) for order in orders] == [
        ("run = 0\n", 8),
        ("run = 1\n", 8),
    ]


def test_configurations_are_built_ahead_where_the_caller_has_no_orders(history):
    def interrupted(requests):
        raise KeyboardInterrupt

    candidate, orders = history.tried("k"), []
    entries = [Entry(candidate=candidate, config={"block": n}) for n in (1, 2)]
    workers = SimpleNamespace(device=history.device, build=orders.append, map=interrupted)
    with pytest.raises(KeyboardInterrupt):
        list(judge_all(workers, "tune", history.task, entries))
    assert [order.configs for order in orders] == [({"block": 1}, {"block": 2})]
