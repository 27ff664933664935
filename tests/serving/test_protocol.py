"""OpenAI's protocol, through its own client and a real port, against Transformers."""

import json
import queue
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import reduce
from types import SimpleNamespace

import httpx
import openai
import pytest
import torch
import transformers
from openai.types import Completion, Model
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from prometheus_client.parser import text_string_to_metric_families

from warpsmith.errors import EngineFailed
from warpsmith.serving import endpoint
from warpsmith.serving.protocol.vocabulary import Vocabulary
from warpsmith.serving.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of completions

NAME, CONTEXT, PLACES = "small/llama", 16384, 6
TEXT, CHAT = "/v1/completions", "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Grüße, 世界"}]
BODIES = {TEXT: {"model": NAME, "prompt": "Hi"}, CHAT: {"model": NAME, "messages": HELLO}}
ENDLESS = BODIES[TEXT] | {"max_tokens": CONTEXT - 2, "ignore_eos": True}


@contextmanager
def serving(engine_in_a_thread, model, **settings):
    @contextmanager
    def open_engine(settings, note):
        with engine_in_a_thread(settings, note) as served.engine:
            yield served.engine

    served, notes = SimpleNamespace(), queue.Queue()
    settings = Settings(model=str(model), device="cpu", chunk=32, **settings)
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1) as pool:
        patch.setattr(endpoint, "open_engine", open_engine)
        served.end = pool.submit(endpoint.serve_model, settings, NAME, "127.0.0.1", 0, notes.put)
        url = notes.get(timeout=120).split()[-1]
        try:
            with httpx.Client(base_url=url, timeout=60) as served.http:
                served.client = openai.OpenAI(base_url=f"{url}/v1", api_key="-", max_retries=0)
                yield served
        finally:
            served.engine.close()


@pytest.fixture(scope="module")
def folder(small_model):
    return small_model(max_position_embeddings=CONTEXT)


@pytest.fixture(scope="module")
def served(engine_in_a_thread, folder):
    sizes = {"max_context": CONTEXT, "cache_tokens": CONTEXT, "max_batch": 4, "max_queue": 2}
    with serving(engine_in_a_thread, folder, **sizes) as served:
        yield served


@pytest.fixture(scope="module")
def reference(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)

    def greedy(prompt, most=24):
        if not isinstance(prompt, str):
            prompt = tokenizer.apply_chat_template(
                prompt, tokenize=False, add_generation_prompt=True
            )
        ids = tokenizer.encode(prompt)
        output = model.generate(
            torch.tensor([ids]),
            max_new_tokens=most,
            output_logits=True,
            return_dict_in_generate=True,
        )
        answer = output.sequences[0, len(ids) :].tolist()
        return SimpleNamespace(
            prompt=ids,
            ids=answer,
            text=tokenizer.decode(answer, skip_special_tokens=True),
            likeliest=torch.cat(output.logits).log_softmax(-1).topk(2).values.tolist(),
        )

    return greedy


def metric(served, name, /, **labels):
    families = text_string_to_metric_families(served.http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return next(s.value for s in samples if (s.name, s.labels) == (f"warpsmith_{name}", labels))


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def until_cancelled(served):
    def is_idle():
        status = served.engine.status
        assert status.used_pages < served.engine.limits.pages / 2, "The generation went on."
        return not (status.running or status.waiting or status.used_pages)

    until(is_idle)


def events_in(response):
    assert response.headers["content-type"].startswith("text/event-stream")
    *events, done, nothing = response.text.split("\n\n")
    assert (done, nothing) == ("data: [DONE]", "")
    return [json.loads(each.removeprefix("data: ")) for each in events]


def strictly(kind, data):
    """The client itself builds its types without checking them."""
    return kind.model_validate(data, strict=True, extra="forbid")


def test_a_chat_answer_is_transformers_whole_or_streamed(served, reference):
    expected = reference(HELLO)
    body = BODIES[CHAT] | {"temperature": 0, "max_completion_tokens": 24}
    body |= {"logprobs": True, "top_logprobs": 2}
    whole = strictly(ChatCompletion, served.http.post(CHAT, json=body).json())
    [choice], counts = whole.choices, (len(expected.prompt), len(expected.ids))
    assert (choice.message.content, choice.finish_reason) == (expected.text, "length")
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == counts
    entries = choice.logprobs.content
    assert (
        bytes(n for each in entries for n in each.bytes).decode(errors="replace") == expected.text
    )
    for entry, values in zip(entries, expected.likeliest, strict=True):
        assert [each.logprob for each in entry.top_logprobs] == pytest.approx(values, abs=1e-3)
        assert entry.logprob == entry.top_logprobs[0].logprob

    body |= {"stream": True, "stream_options": {"include_usage": True}}
    events = events_in(served.http.post(CHAT, json=body))
    *chunks, last = (strictly(ChatCompletionChunk, each) for each in events)
    choices = [each.choices[0] for each in chunks]
    assert "".join(each.delta.content for each in choices) == expected.text
    assert [entry for each in choices for entry in each.logprobs.content] == entries
    assert [each.delta.role for each in choices] == ["assistant"] + [None] * (len(choices) - 1)
    assert [each.finish_reason for each in choices] == [None] * (len(choices) - 1) + ["length"]
    assert (last.choices, last.usage, len({each["id"] for each in events})) == ([], whole.usage, 1)


def test_the_clients_own_stream_gathers_an_answer_that_can_be_sent_back(served, reference):
    chat = served.client.chat.completions
    parts = [{"role": "developer", "content": [{"type": "text", "text": t} for t in "ab"]}]
    with chat.stream(model=NAME, messages=parts, temperature=0, max_tokens=8) as stream:
        list(stream)
        message = stream.current_completion_snapshot.choices[0].message
    assert message.content == reference([{"role": "system", "content": "a\nb"}], 8).text
    assert chat.create(model=NAME, messages=[message.model_dump(), *HELLO], max_tokens=1).choices


@pytest.mark.parametrize("as_ids", [False, True])
def test_each_prompt_gets_n_choices_in_order(served, reference, as_ids):
    expected = [reference(text, 16) for text in ("One", "Two 🙂")]
    prompts = [each.prompt for each in expected] if as_ids else ["One", "Two 🙂"]
    body = {"model": NAME, "prompt": prompts, "n": 2, "temperature": 0, "logprobs": 2}
    whole = strictly(Completion, served.http.post(TEXT, json=body).json())
    texts = [each.text for each in expected for _ in range(2)]
    assert [(each.index, each.text) for each in whole.choices] == list(enumerate(texts))
    assert whole.usage.prompt_tokens == sum(len(each.prompt) for each in expected)
    assert whole.usage.completion_tokens == 2 * sum(len(each.ids) for each in expected)
    scores = whole.choices[0].logprobs
    columns = scores.tokens, scores.token_logprobs, scores.top_logprobs, scores.text_offset
    for token, logprob, top, offset, values in zip(*columns, expected[0].likeliest, strict=True):
        assert list(top.values()) == pytest.approx(values, abs=1e-3) and top[token] == logprob
        assert token.startswith("bytes:\\x") or texts[0][offset:].lstrip("\ufffd")[0] == token
    streamed = [""] * 4
    for chunk in served.client.completions.create(**body, stream=True):
        streamed[chunk.choices[0].index] += chunk.choices[0].text
    assert streamed == texts


def test_a_seed_repeats_and_its_choices_differ(served):
    def texts(**options):
        answer = served.client.completions.create(**BODIES[TEXT], n=2, **options)
        return [each.text for each in answer.choices]

    assert texts(seed=5) == texts(seed=5) != texts(seed=9)
    assert len({*texts(seed=5), *texts(), *texts()}) == 6
    assert texts(top_p=0) == texts(temperature=0)


def test_the_end_token_stops_an_answer_unless_it_is_ignored(served):
    def choices(seed, **extra):
        body = BODIES[CHAT] | {"temperature": 2, "max_tokens": 40, "n": 4, "logprobs": True}
        return served.client.chat.completions.create(**body, seed=seed, extra_body=extra).choices

    tries = ((seed, each) for seed in range(0, 400, 4) for each in choices(seed))
    seed, ended = next(pair for pair in tries if pair[1].finish_reason == "stop")
    whole = choices(seed, ignore_eos=True)[ended.index]
    assert whole.finish_reason == "length" and "<|end|>" not in whole.message.content
    assert whole.logprobs.content[len(ended.logprobs.content)].token == "<|end|>"


def test_a_stop_string_across_tokens_ends_the_generation(served, reference):
    text = reference("Hi").text
    stop, body = text[8:12], ENDLESS | {"temperature": 0}
    body["stop"] = ["never", stop]
    [whole] = served.http.post(TEXT, json=body).json()["choices"]
    assert (whole["text"], whole["finish_reason"]) == (text[: text.index(stop)], "stop")
    events = events_in(served.http.post(TEXT, json=body | {"stream": True}))
    assert "".join(each["choices"][0]["text"] for each in events) == whole["text"]
    until_cancelled(served)


@pytest.mark.parametrize(
    ("path", "change", "param"),
    [
        (TEXT, {"frequency_penalty": 0.5}, "frequency_penalty"),
        (TEXT, {"echo": True}, "echo"),
        (TEXT, {"best_of": 2}, "best_of"),
        (TEXT, {"temprature": 1}, "temprature"),
        (TEXT, {"temperature": float("nan")}, "temperature"),
        (TEXT, {"max_tokens": 0}, "max_tokens"),
        (TEXT, {"max_tokens": True}, "max_tokens"),
        (TEXT, {"max_tokens": CONTEXT}, "prompt"),
        (TEXT, {"logprobs": 21}, "logprobs"),
        (TEXT, {"stop": ""}, "stop"),
        (TEXT, {"n": PLACES + 1}, "n"),
        (TEXT, {"stream_options": {"include_usage": True}}, "stream_options"),
        *((TEXT, {"prompt": bad}, "prompt") for bad in ([], [[]], [1, "a"], None, "x" * CONTEXT)),
        *((TEXT, {"prompt": bad}, None) for bad in ("", [[1], [257]], [-1], [2**70], "\ud800")),
        (CHAT, {"tools": [{"type": "function"}], "stream": True}, "tools"),
        (CHAT, {"response_format": {"type": "json_object"}}, "response_format"),
        (CHAT, {"top_logprobs": 1}, "top_logprobs"),
        (CHAT, {"max_tokens": 1, "max_completion_tokens": 2}, "max_tokens"),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": [{"role": "tool", "content": "a"}]}, "messages.0.role"),
        (CHAT, {"messages": [HELLO[0] | {"name": "a"}]}, "messages.0.name"),
        (CHAT, {"messages": [{"role": "user", "content": [{"type": "x"}]}]}, "messages.0.content"),
    ],
)
def test_what_cannot_be_honoured_is_refused(served, path, change, param):
    response = served.http.post(path, content=json.dumps(BODIES[path] | change))
    error = response.json()["error"]
    assert (response.status_code, error["type"]) == (400, "invalid_request_error")
    assert error["param"] == param


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b"[" * 10000], ids=range(5))
def test_malformed_json_is_refused(served, body):
    response = served.http.post(CHAT, content=body)
    assert response.status_code == 400 and "JSON" in response.json()["error"]["message"]


def test_neutral_values_are_accepted(served):
    both = {"max_tokens": 1, "presence_penalty": 0.0, "logit_bias": {}, "stop": None, "user": "a"}
    for path, own in ((TEXT, {"best_of": 1, "echo": False}), (CHAT, {"tools": [], "audio": None})):
        assert served.http.post(path, json=BODIES[path] | both | own).status_code == 200


def test_the_model_is_listed_and_another_is_not_found(served):
    [card] = served.client.models.list()
    assert Model.model_validate(card.to_dict()).id == served.client.models.retrieve(NAME).id == NAME
    with pytest.raises(openai.NotFoundError, match=NAME) as raised:
        served.client.completions.create(model="other", prompt="Hi")
    assert raised.value.code == "model_not_found"


def test_the_schema_describes_the_requests(served):
    document = served.http.get("/openapi.json").json()
    schema = document["paths"][CHAT]["post"]["requestBody"]["content"]["application/json"]["schema"]
    steps = schema["properties"]["messages"]["items"]["$ref"].split("/")[1:]
    message = reduce(lambda node, step: node[step.replace("~1", "/")], steps, document)
    assert message["required"] == ["role", "content"]


@contextmanager
def asked_and_left(served, body):
    data, url = json.dumps(body).encode(), served.http.base_url
    with socket.create_connection((url.host, url.port)) as connection:
        head = f"POST {TEXT} HTTP/1.1\r\nHost: test\r\nContent-Length: {len(data)}\r\n\r\n"
        connection.sendall(head.encode() + data)
        yield


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_answers_429_until_a_client_leaves(served, stream):
    until_cancelled(served)
    outcomes = ("cancelled", "overloaded", "completed")
    before = [metric(served, "requests_total", outcome=each) for each in outcomes]
    with asked_and_left(served, ENDLESS | {"n": PLACES - 1, "stream": stream}):
        until(lambda: metric(served, "waiting_answers") == 1)
        assert metric(served, "running_answers") == 4 <= metric(served, "used_pages")
        refused = served.http.post(TEXT, json=ENDLESS | {"n": 2, "stream": stream})
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert refused.json()["error"]["type"] == "rate_limit_error"
    until_cancelled(served)
    assert len(served.client.completions.create(**BODIES[TEXT], n=PLACES).choices) == PLACES
    after = [metric(served, "requests_total", outcome=each) for each in outcomes]
    assert after == [count + 1 for count in before]


def test_the_metrics_count_tokens_and_hold_no_prompt(served, capfd):
    names = ("prompt_tokens_total", "completion_tokens_total", "time_to_first_token_seconds_count")
    before = [metric(served, name) for name in names]
    usage = served.client.completions.create(model=NAME, prompt="a secret", n=2).usage
    grown = [metric(served, name) - old for name, old in zip(names, before, strict=True)]
    assert grown == [len("a secret"), usage.completion_tokens, 1]
    assert "secret" not in served.http.get("/metrics").text + "".join(capfd.readouterr())


def test_the_metrics_name_the_live_releases(served):
    until_cancelled(served)
    idle = served.engine.status
    served.engine.status = idle._replace(releases=(("norm", 3),), speedup=1.5)
    assert (metric(served, "release", name="norm"), metric(served, "speedup")) == (3, 1.5)
    served.engine.status = idle
    assert "\nwarpsmith_speedup" not in served.http.get("/metrics").text


def test_others_are_answered_while_a_huge_prompt_is_tokenized(served, monkeypatch):
    encode, has_begun, may_end = Vocabulary.encode, threading.Event(), threading.Event()

    def held_up(vocabulary, text, *rest):
        if len(text) > CONTEXT:
            has_begun.set()
            may_end.wait(120)
        return encode(vocabulary, text, *rest)

    monkeypatch.setattr(Vocabulary, "encode", held_up)
    with ThreadPoolExecutor() as pool:
        body = BODIES[TEXT] | {"prompt": "x" * 70_000}
        huge = [pool.submit(served.http.post, TEXT, json=body) for _ in range(3)]
        assert has_begun.wait(60)
        assert served.http.post(TEXT, json=BODIES[TEXT]).status_code == 200
        may_end.set()
    assert {each.result().json()["error"]["code"] for each in huge} == {"context_length_exceeded"}


def test_the_end_of_the_engine_fails_its_requests_and_the_server(engine_in_a_thread, folder):
    body = ENDLESS | {"max_tokens": 8000}
    with serving(engine_in_a_thread, folder, max_batch=2) as served, ThreadPoolExecutor() as pool:
        assert served.http.get("/health").json() == {"status": "ok"}
        whole = pool.submit(served.http.post, TEXT, json=body)
        streamed = pool.submit(served.http.post, TEXT, json=body | {"stream": True})
        until(lambda: served.engine.status.running == 2)
        served.engine.close()
        assert whole.result().status_code == 503
        assert events_in(streamed.result())[-1] == whole.result().json()
    assert isinstance(served.end.exception(), EngineFailed)
