import pytest

from warpsmith.agent.tuner import second_chances, untried_configurations
from warpsmith.errors import ProviderFailed
from warpsmith.storage.exchange import characters_in

CONFIGS = [{"block": 1}, {"block": 2}, {"block": 3}]


def test_the_first_requests_go_different_ways(story):
    moves = story().ask(3)
    assert {kind for kind, _ in moves} == {"explore"}
    assert len(set(moves)) == 3


def test_the_leader_comes_first_then_a_repair_then_another_family(story):
    history = story()
    founder = history.tried("founder", 60)
    history.tried("leader", 50, parent=founder)
    history.tried("other", 70)
    history.tried("hopeless", 500)
    history.tried("wrong", verdict="incorrect")
    history.tried("unjudged", verdict="infra_error")
    history.tried("prose", verdict="build_error", reason="the reply holds no ```python block")
    *moves, (kind, _) = history.ask(4)
    assert moves == [("improve", "leader"), ("repair", "wrong"), ("improve", "other")]
    assert kind == "explore"


@pytest.mark.parametrize(("time", "last"), [(50, "explore"), (150, "repair")])
def test_one_repair_at_a_time_is_enough_once_the_baseline_is_beaten(story, time, last):
    history = story()
    history.tried("leader", time)
    history.tried("wrong", verdict="incorrect")
    history.tried("broken", verdict="crashed")
    assert [kind for kind, _ in history.ask(3)] == ["improve", "repair", last]


def test_each_workload_has_a_leader(story):
    history = story(workloads=2)
    history.tried("small", 20, 900)
    history.tried("large", 900, 20)
    assert history.ask(2) == [("improve", "small"), ("improve", "large")]


def test_a_candidate_is_ranked_by_its_best_configuration_that_stands(story):
    history = story()
    history.tried("plain", 50)
    history.tried("tuned", 90, config=CONFIGS[0])
    history.tried("tuned", 40, config=CONFIGS[1], stage="tune")
    assert history.ranking(0)[0].candidate.name == "tuned"
    history.tried("tuned", config=CONFIGS[1], stage="confirm", verdict="infra_error")
    assert history.ranking(0)[0].candidate.name == "tuned"
    history.tried("tuned", config=CONFIGS[1], stage="confirm", verdict="incorrect")
    assert history.ranking(0)[0].candidate.name == "plain"


def test_what_resists_twice_is_given_up(story):
    history, parent = story(), None
    history.tried("leader", 50)
    for name in ("first", "second", "third"):
        parent = history.tried(name, verdict="crashed", parent=parent)
        moves = history.ask(2)
        history.answer()
        assert (("repair", name) in moves) == (("improve", "leader") in moves) == (name != "third")


def test_a_configuration_that_does_not_fit_gives_way_to_the_next(story):
    history, reason = story(), "OutOfResources: out of resource: shared memory"
    fields = {"configs": CONFIGS, "config": CONFIGS[0], "verdict": "build_error"}
    history.tried("broken", **fields)
    greedy = history.tried("greedy", **fields, reason=reason)
    assert [(e.candidate, e.config) for e in second_chances(history)] == [(greedy, CONFIGS[1])]
    history.tried("greedy", 50, configs=CONFIGS, config=CONFIGS[1])
    assert (history.failure_of(greedy), second_chances(history)) == (None, [])
    assert [entry.config for entry in untried_configurations(history)] == CONFIGS[2:]


def test_a_round_follows_the_replies_that_it_has_seen(story):
    history = story()
    history.ask(2)
    history.answer()
    history.ask(2)
    assert [each.request.round for each in history.exchanges] == [1, 1, 2, 2]


def test_an_overflowing_request_is_shortened_until_nothing_is_left_to_cut(story):
    history = story()
    for _ in range(3):
        history.ask()
        history.answer(overflow="refused", text="too long")
    first, second, third = (characters_in(each.request.messages) for each in history.exchanges)
    assert first > second > third
    assert (history.asked, history.usage.replies) == ([], 0)
    with pytest.raises(ProviderFailed, match="too long for m"):
        history.ask()
