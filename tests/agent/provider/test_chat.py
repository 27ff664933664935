import time
from email.utils import formatdate

import pytest

from warpsmith.agent.provider import chat
from warpsmith.agent.provider.chat import Chat
from warpsmith.agent.provider.completion import request_body
from warpsmith.agent.reply import NoCode, code_in
from warpsmith.errors import BadInput, MissingKey, ProviderFailed
from warpsmith.storage.plan import Plan

HELLO = ({"role": "user", "content": "hello " * 100},)
BODY = request_body(Plan(model="m"), HELLO)
LIMITED = request_body(Plan(model="m", max_tokens=9), HELLO)
DRAFT, FINAL = (f"```python\ndef run(x):\n    return {name}\n```" for name in ("draft", "x"))


def error(status, message="", **fields):
    return status, {"error": {"message": message, **fields}}


def completion(finish_reason="stop", usage=None, **message):
    return 200, {"choices": [{"message": message, "finish_reason": finish_reason}], "usage": usage}


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(chat, "sleep", taken.append)
    return taken


def ask(provider, *script):
    provider.script = list(script)
    return Chat().ask(BODY)


def test_a_request_has_no_sampling_parameters_and_no_n(provider):
    assert ask(provider, "hi").text == "hi"
    assert provider.requests == [{"model": "m", "messages": list(HELLO)}]


def test_the_other_name_for_the_token_limit_is_tried_once_and_kept(provider):
    refusal = error(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
    provider.script = [refusal, "a", "b", refusal]
    client = Chat()
    assert [client.ask(LIMITED).text, client.ask(LIMITED).text] == ["a", "b"]
    with pytest.raises(ProviderFailed, match="not supported"):
        client.ask(LIMITED)
    limits = [(r.get("max_tokens"), r.get("max_completion_tokens")) for r in provider.requests]
    assert limits == [(9, None), (None, 9), (None, 9), (None, 9)]


@pytest.mark.parametrize(
    "answer",
    [
        completion(content=FINAL, reasoning=DRAFT),
        completion(content=FINAL, reasoning_content=DRAFT),
        completion(content=f"<think>{DRAFT}</think>\n{FINAL}"),
        completion(content=f"{DRAFT}\n</think>\n{FINAL}"),
        completion(content=[{"type": "thinking", "text": DRAFT}, {"type": "text", "text": FINAL}]),
    ],
)
def test_reasoning_is_no_source_of_code(provider, answer):
    assert code_in(ask(provider, answer)).endswith("return x\n")


@pytest.mark.parametrize(
    "answer",
    [
        completion(content=None, reasoning=DRAFT),
        completion(content=DRAFT, finish_reason="length"),
        completion(content=f"{DRAFT}\nBetter:\n{FINAL[:-5]}"),
        completion(content=f"<think>{DRAFT}"),
    ],
)
def test_a_reply_that_was_cut_off_gives_no_code(provider, answer):
    with pytest.raises(NoCode, match="cut off"):
        code_in(ask(provider, answer))


@pytest.mark.parametrize(
    "trouble",
    [
        *(error(status) for status in (408, 409, 429, 500, 502, 503, 529)),
        error(429, "Too many tokens, please wait before trying again."),
        (504, b"<html>"),
        error(200, "upstream is down", code=502),
        error(200, "upstream is down"),
        (200, {"choices": [{"message": {"content": "half"}, "error": {"code": 502}}]}),
        None,
    ],
)
def test_a_passing_trouble_is_retried(provider, trouble):
    assert ask(provider, trouble, "hi").text == "hi"


def test_pauses_grow_and_the_retries_end(provider, pauses):
    with pytest.raises(ProviderFailed, match="503"):
        ask(provider, *[error(503)] * 9)
    assert len(provider.requests) == 6
    assert pauses == sorted(pauses)
    assert pauses[-1] >= 8


def test_retry_after_is_respected_in_each_form(provider, pauses):
    headers = [
        {"Retry-After": "90"},
        {"Retry-After-Ms": "1500"},
        {"Retry-After": formatdate(time.time() + 300, usegmt=True)},
        {"Retry-After": "soon"},
    ]
    ask(provider, *((429, {}, each) for each in headers), "hi")
    assert pauses == [90, 1.5, pytest.approx(300, abs=60), pytest.approx(6, abs=2)]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (error(429, "out of credit", code="insufficient_quota"), "429.*out of credit"),
        ((429, {}, {"Retry-After": "86400"}), "429"),
        (error(404, "no such model for sk-secret"), "404.*no such model"),
        (error(200, "add credit", code=402), "402.*add credit"),
        ((200, b"<html>"), "no chat completion"),
        ((200, {"text": "mind the context length"}), "no chat completion"),
        ((404, {"detail": "Not Found"}), "completion: Not Found. .*ends in /v1"),
        (error(400, "No.", code="bad", type="t"), r"completion: No. \(bad\). Check"),
        (error(400, "Provider returned error", metadata={"raw": "why"}), "why"),
        ((200, {"choices": []}), "no chat completion"),
    ],
)
def test_a_final_refusal_is_quoted_at_once_and_without_the_key(
    provider, monkeypatch, answer, message
):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    with pytest.raises(ProviderFailed, match=message) as caught:
        ask(provider, answer, "hi")
    assert "sk-secret" not in str(caught.value)
    assert len(provider.requests) == 1


def test_the_fallback_model_takes_over_and_stays(provider):
    provider.script, notes = [error(429, code="insufficient_quota"), "a", "b"], []
    client = Chat(notes.append)
    assert [client.ask(BODY, "spare").model for _ in range(2)] == ["spare", "spare"]
    assert [request["model"] for request in provider.requests] == ["m", "spare", "spare"]
    assert [note.endswith("Going on with spare.") for note in notes] == [True]


@pytest.mark.parametrize(
    "answer",
    [
        error(400, "Too long.", code="context_length_exceeded"),
        error(400, "'max_tokens' is too large. This model's maximum context length is 4096"),
        error(400, "the request exceeds the available context size"),
        error(500, "The input (9000 tokens) is longer than the model's context length"),
        error(429, "Request too large on tokens per min"),
        error(200, "prompt is too long", code=400),
        (413, b"<html>"),
    ],
)
def test_an_overflowing_request_is_not_repeated(provider, answer):
    provider.script = [answer, "hi"]
    assert Chat().ask(LIMITED, "spare").overflow == "refused"
    assert len(provider.requests) == 1


def test_an_overflow_is_explained_once(provider):
    words = "request (1919 tokens) exceeds the available context size (1792 tokens)"  # llama.cpp
    provider.script = [error(400, words, code=400, type="exceed_context_size_error")] * 2
    notes = []
    client = Chat(notes.append)
    assert [client.ask(BODY).text for _ in range(2)] == [words, words]
    assert [note.startswith(f"A request was too long for m: {words}.") for note in notes] == [True]


def test_usage_may_come_as_text(provider):
    usage = {"prompt_tokens": "150", "completion_tokens": "7", "cost": "0.25"}
    reply = ask(provider, completion(content="hi", usage=usage))
    assert (reply.prompt_tokens, reply.completion_tokens, reply.cost) == (150, 7, 0.25)


@pytest.mark.parametrize(("counted", "overflow"), [(150, None), (40, "truncated")])
def test_a_prompt_that_was_cut_in_silence_is_noticed(provider, counted, overflow):
    usage = {"prompt_tokens": counted, "completion_tokens": 7, "cost": 0.25}
    reply = ask(provider, completion(content="hi", usage=usage))
    assert (reply.overflow, reply.text, reply.is_estimated) == (overflow, "hi", False)
    assert (reply.prompt_tokens, reply.completion_tokens, reply.cost) == (counted, 7, 0.25)


@pytest.mark.parametrize("usage", [None, {}, "none", {"prompt_tokens": None, "cost": "free"}])
def test_absent_usage_is_estimated_with_the_reasoning(provider, usage):
    reply = ask(provider, completion(content="abc", reasoning="x" * 297, usage=usage))
    assert (reply.prompt_tokens, reply.completion_tokens) == (200, 100)
    assert (reply.is_estimated, reply.overflow, reply.cost) == (True, None, None)


def test_a_server_that_wants_a_key_says_so_before_the_run(provider):
    provider.listing_status = 404  # a server that lists no models is no obstacle
    Chat().greet()
    provider.listing_status = 401
    with pytest.raises(MissingKey, match="needs a key"):
        Chat().greet()


@pytest.mark.parametrize("url", ["localhost:8000", "http://[::1", "http://localhost:port"])
def test_a_malformed_address_is_bad_input(monkeypatch, url):
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    with pytest.raises(BadInput, match="OPENAI_BASE_URL"):
        Chat()
