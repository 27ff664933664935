import pytest

from warpsmith.agent.budget import near_the_floor, overdraft, why_not_ask, width
from warpsmith.agent.model import next_request
from warpsmith.errors import BadInput
from warpsmith.storage.exchange import Move
from warpsmith.storage.plan import Plan


def next_overdraft(history):
    return overdraft(
        history, next_request(history, Move(kind="explore", strategy="algebra"), ()).request
    )


def test_pending_requests_count_against_the_budget(story):
    history = story(max_requests=2)
    history.ask()
    assert why_not_ask(history) == ""
    history.ask()
    assert "requests, 2, is spent" in why_not_ask(history)


@pytest.mark.parametrize(
    ("plan", "words"),
    [({"max_total_tokens": 250_000}, "250,000"), ({"max_cost": 2.5, "price": (1, 10)}, "$2.5")],
)
def test_no_request_is_sent_that_could_pass_a_budget(story, plan, words):
    history = story(max_tokens=100_000, **plan)
    history.ask()
    assert next_overdraft(history) == ""
    history.ask()
    assert words in next_overdraft(history)
    history.answer(prompt_tokens=1000, completion_tokens=1000)
    assert next_overdraft(history) == ""


def test_the_providers_own_cost_replaces_the_price(story):
    history = story(price=(1, 10))
    history.ask()
    history.answer(prompt_tokens=1_000_000, completion_tokens=100_000)
    history.ask()
    history.answer(prompt_tokens=1_000_000, cost=0.25)
    assert history.usage.cost == 2.25


def test_without_a_limit_on_replies_the_first_one_goes_alone_and_sets_the_estimate(story):
    history = story(max_cost=0.5, price=(1, 10))
    assert width(history) == 1
    history.ask()
    history.answer(prompt_tokens=5000, completion_tokens=30_000)
    assert "$0.5" in next_overdraft(history)
    assert width(story(max_cost=0.5, price=(1, 10), max_tokens=1000)) == 3


def test_a_plateau_is_counted_from_the_last_real_gain(story):
    def repeat(candidate, round):
        history.repeats[candidate.model_copy(update={"round": round})] = candidate.name

    history = story(patience=3)
    repeat(history.tried("slow", 200, round=1), round=2)
    gain = history.tried("gain", 50, round=3)
    history.tried("noise", 49.9)
    history.tried("wrong", verdict="incorrect")
    assert why_not_ask(history) == ""
    repeat(gain, round=4)
    assert "plateau" in why_not_ask(history)


def test_there_is_no_plateau_while_nothing_is_correct_or_a_loser_catches_up(story):
    history = story(patience=2)
    for name in ("first", "second", "third"):
        history.tried(name, verdict="incorrect")
    assert why_not_ask(history) == ""
    for time in (500, 250, 105):
        history.tried(f"slow{time}", time)
    assert why_not_ask(history) == ""


def test_the_search_stops_once_every_workload_is_near_the_floor(story):
    history = story(workloads=2)
    history.tried("small", 10.2, 50)
    assert (near_the_floor(history), width(history)) == ("", 3)
    history.tried("large", 50, 9.8)
    assert "within 5% of the hardware's floor" in near_the_floor(history)


def test_algebra_gets_one_chance_to_pass_a_floor_of_arithmetic(story):
    history = story(work={"product": 10**9})
    history.tried("library", 20)
    assert (near_the_floor(history), width(history)) == ("", 1)
    assert history.ask() == [("explore", "algebra")]
    assert near_the_floor(history) == ""
    history.answer()
    assert near_the_floor(history)
    history.tried("half_the_work", 14)
    assert (near_the_floor(history), width(history)) == ("", 3)


def test_a_candidate_without_a_kernel_does_not_end_a_search_at_the_floor(story):
    history = story()
    history.tried("pytorch", 10, languages=())
    assert near_the_floor(history) == ""
    history.tried("kernel", 11)
    assert near_the_floor(history)


@pytest.mark.parametrize(
    ("fields", "cure"),
    [
        ({"batch": "f"}, "needs --model"),
        ({"model": "m", "max_cost": 1}, "--price"),
        ({"model": "m", "batch": "f", "fallback_model": "n"}, "warpsmith answer"),
    ],
)
def test_options_that_do_not_fit_together_are_refused(fields, cure):
    with pytest.raises(BadInput, match=cure):
        Plan(**fields).check()
