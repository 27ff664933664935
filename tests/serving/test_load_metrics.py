"""The load benchmark's arithmetic, on made-up times."""

import asyncio
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from warpsmith.serving.load.answer import Answer, Failure, token_arrivals
from warpsmith.serving.load.capacity import PRECISION, Targets, find_capacity
from warpsmith.serving.load.events import BadAnswer, Events
from warpsmith.serving.load.metrics import ClientLoad, Deadlines, fluidity, summarize
from warpsmith.serving.load.prompts import random_ids, random_words, read_texts, tagged
from warpsmith.serving.load.traffic import poisson_moments

DEADLINES = Deadlines(first_ms=1000, next_ms=250)
IDLE = ClientLoad.of(0.1, [0.001])


def answer(sent, *arrivals):
    return Answer(sent, sent + arrivals[-1], np.array(arrivals, dtype=float))


def text(words, finish=None):
    return {"choices": [{"text": words, "finish_reason": finish}]}


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def usage(tokens):
    return {"choices": [], "usage": {"completion_tokens": tokens, "prompt_tokens": 7}}


def read(*events, max_tokens=100, count=None):
    """One event a second, from the first second."""
    reader = Events(sent=0)
    for second, event in enumerate(events, 1):
        payload = event if isinstance(event, str) else json.dumps(event)
        reader.feed(f"data: {payload}\n\n".encode(), second)
    return reader.answer(len(events), max_tokens, count)


@pytest.mark.parametrize(
    ("arrivals", "index"),
    [
        ([1, 1.25, 1.5], 1),  # each on its deadline
        ([0.25, 0.25, 0.25, 1.75], 1),  # a stall that the early ones have paid for
        ([1, 1.375, 1.625], 2 / 3),  # the deadlines restart after a late one
        ([1, 2.125, 2.375], 2 / 6),  # it missed those at 1.25, 1.5, 1.75 and 2
        ([1.625, 1.875], 1 / 4),  # a late first token misses slots too
        ([0.25, 1.375, 1.75], 1 / 3),  # no slack is left after a miss
    ],
)
def test_fluidity_is_the_share_of_deadlines_met(arrivals, index):
    assert fluidity(np.array(arrivals), DEADLINES) == pytest.approx(index)


def test_a_run_is_summed_up_from_its_arrivals():
    refused = Failure(11, 11.5, "http_429", "Full.")
    results = [answer(10, 1, 1.25, 1.5), answer(11, 2, 2, 2, 3), refused, refused]
    summary = summarize(results, DEADLINES, IDLE)
    assert (summary.seconds, summary.tokens_per_second) == (4, 7 / 4)
    assert (summary.requests, summary.answered, summary.requests_per_second) == (4, 2, 0.5)
    assert (summary.ttft_ms.min, summary.ttft_ms.p50, summary.ttft_ms.max) == (1000, 1500, 2000)
    assert [summary.tpot_ms.min, summary.tpot_ms.max] == pytest.approx([250, 1000 / 3])
    assert (summary.tbt_ms.mean, summary.tbt_ms.p50, summary.tbt_ms.max) == (300, 250, 1000)
    assert summary.tbt_ms.p90 == pytest.approx(700)
    assert (summary.fluidity.max, summary.fluidity.min) == (1, 2 / 9)
    assert summary.model_dump()["failures"] == {"http_429": {"count": 2, "example": "Full."}}


def test_a_run_without_gaps_or_answers_has_no_such_figures():
    single = summarize([answer(0, 1)], DEADLINES, IDLE)
    assert (single.ttft_ms.p99, single.tpot_ms, single.tbt_ms) == (1000, None, None)
    failed = summarize([Failure(0, 1, "timeout", "")], DEADLINES, IDLE)
    assert (failed.tokens_per_second, failed.ttft_ms, failed.fluidity) == (0, None, None)
    assert Targets(ttft_ms=1).missed(failed) == ["failures", "ttft"]


def test_an_event_of_several_tokens_counts_for_each():
    got = read(text(" one"), text(" two six ten"), text(" end", "stop"), usage(5), "[DONE]")
    assert (got.arrivals.tolist(), got.prompt_tokens) == ([1, 2, 2, 2, 3], 7)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=30), st.integers(2, 200))
def test_the_tokens_are_all_placed_between_the_first_event_and_the_last(characters, tokens):
    events = list(range(len(characters)))
    arrivals = token_arrivals(events, characters, tokens).tolist()
    assert (len(arrivals), arrivals[0], arrivals[-1]) == (tokens, 0, events[-1])
    assert arrivals == sorted(arrivals)
    assert len(set(arrivals)) == min(tokens, len(events))


@pytest.mark.parametrize(
    ("finish", "count", "tokens", "counted_by"),
    [
        ("length", None, 4, "length"),
        ("stop", lambda words: len(words.split()), 3, "tokenizer"),
        ("stop", None, 2, "events"),
    ],
)
def test_tokens_are_counted_without_usage(finish, count, tokens, counted_by):
    got = read(text(" a b"), text(" c", finish), max_tokens=4, count=count)
    assert (len(got.arrivals), got.counted_by) == (tokens, counted_by)


def test_a_role_is_no_token_and_reasoning_is_one():
    events = [delta(role="assistant", content=""), delta(reasoning="Hm"), delta(content="Yes")]
    assert read(*events, delta("stop"), usage(2)).arrivals.tolist() == [2, 3]


@given(st.integers(1, 60))
def test_an_event_may_be_split_anywhere(size):
    event = json.dumps(text("世界\u2028"), ensure_ascii=False)
    stream, reader = f": ping\r\n\r\ndata:{event}\r\n\r\ndata: [DONE]".encode(), Events(sent=0)
    for start in range(0, len(stream), size):
        reader.feed(stream[start : start + size], 1)
    assert len(reader.answer(2, 9, count=len).arrivals) == 3


@pytest.mark.parametrize(
    ("last", "kind"),
    [
        (text("b"), "cut_off"),
        ({"error": {"message": "Gone."}}, "error_event"),
        ("<html>", "malformed"),
        ([1], "malformed"),
        ({"choices": [None]}, "malformed"),
        (text("b", "stop") | {"usage": {"completion_tokens": 10**12}}, "malformed"),
    ],
)
def test_a_broken_stream_is_a_failure_of_its_kind(last, kind):
    with pytest.raises(BadAnswer) as caught:
        read(text("a"), last)
    assert caught.value.kind == kind


def test_a_busy_or_late_client_says_that_it_is_the_limit():
    assert not IDLE.is_the_limit
    assert ClientLoad.of(0.95, [0.001]).is_the_limit
    assert ClientLoad.of(0.1, [0.001] * 90 + [0.05] * 10).is_the_limit


def test_arrivals_are_poisson_at_the_rate():
    gaps = np.diff(poisson_moments(5000, rate=20))
    assert [gaps.mean(), gaps.std()] == pytest.approx([0.05, 0.05], rel=0.05)


def test_no_two_prompts_begin_alike_even_across_runs(tmp_path):
    (file := tmp_path / "mine.jsonl").write_text('"Grüße"\n{"prompt": "a\\nb"}\n')
    assert read_texts(file) == ["Grüße", "a\nb"]
    for make in (lambda: random_words(20), lambda: random_ids(20, 99), lambda: tagged(["x" * 99])):
        prompts = [next(run) for run in (make(), make()) for _ in range(50)]
        assert len({str(prompt)[:50] for prompt in prompts}) == 100
    assert len(next(random_words(20)).split()) == 20


def search(waits, targets, start, client=IDLE):
    """`waits` gives the time to the first token, by the rate and the moment of sending."""

    async def run(rate):
        moments = np.linspace(0, 30, 31)
        return summarize([answer(t, waits(rate, t)) for t in moments], DEADLINES, client)

    return asyncio.run(find_capacity(run, targets, start, lambda _: None))


@pytest.mark.parametrize("start", [1, 7, 50])
def test_capacity_is_found_from_either_side(start):
    found = search(lambda rate, _: rate / 10, Targets(ttft_ms=750), start)
    assert 7.5 / (1 + PRECISION) <= found.requests_per_second <= 7.5
    assert not found.is_lower_bound


def test_a_growing_queue_ends_the_search_though_the_target_is_met():
    found = search(lambda rate, t: 0.1 + t * max(rate / 5 - 1, 0), Targets(ttft_ms=1e6), 1)
    assert 5 <= found.requests_per_second <= 5.5
    assert ["backlog"] in [trial.missed for trial in found.trials]


def test_a_search_says_what_it_could_not_find():
    assert search(lambda *_: 2, Targets(fluidity=0.9), 1).requests_per_second is None
    assert search(lambda *_: 0.5, Targets(fluidity=0.9), 1).is_lower_bound
    busy = ClientLoad.of(1, [])
    assert search(lambda rate, _: rate / 10, Targets(ttft_ms=750), 1, busy).is_lower_bound


def test_a_target_holds_at_its_percentile():
    results = [answer(0, 0.5)] * 95 + [answer(0, 3)] * 3 + [Failure(0, 1, "timeout", "")] * 2
    summary = summarize(results, DEADLINES, IDLE)
    assert Targets(percentile=90, ttft_ms=500, fluidity=1).missed(summary) == []
    assert Targets(ttft_ms=500, fluidity=1).missed(summary) == ["failures", "ttft", "fluidity"]
