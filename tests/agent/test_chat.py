import pytest

from warpsmith.agent.chat import Chat
from warpsmith.errors import BadInput, MissingKey, ProviderFailed

HELLO = [{"role": "user", "content": "hello"}]


def test_a_request_holds_only_the_model_and_the_messages(provider):
    provider.script = ["hi"]
    assert Chat("m").ask(HELLO).text == "hi"
    assert provider.requests == [{"model": "m", "messages": HELLO}]


def test_a_busy_provider_is_asked_again(provider):
    provider.script = [(429, {}), (503, {}), "hi"]
    assert Chat("m").ask(HELLO).text == "hi"


def test_the_other_name_for_the_token_limit_is_tried_once_and_kept(provider):
    provider.script = [(400, {"error": {"message": "'max_tokens' is not supported"}}), "a", "b"]
    chat = Chat("m", max_tokens=9)
    assert [chat.ask(HELLO).text, chat.ask(HELLO).text] == ["a", "b"]
    assert [r.get("max_completion_tokens") for r in provider.requests] == [None, 9, 9]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((404, {"error": {"message": "no such model for sk-secret"}}), "404.*no such model"),
        ((200, {"error": {"message": "upstream is down"}}), "upstream is down"),
        ((200, b"<html>"), "no chat completion"),
    ],
)
def test_a_refusal_is_quoted_without_the_key(provider, monkeypatch, answer, message):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    provider.script = [answer]
    with pytest.raises(ProviderFailed, match=message) as caught:
        Chat("m").ask(HELLO)
    assert "sk-secret" not in str(caught.value)


def test_a_server_that_wants_a_key_says_so_before_the_run(provider):
    provider.listing_status = 404  # a server that lists no models is no obstacle
    Chat("m").greet()
    provider.listing_status = 401
    with pytest.raises(MissingKey, match="needs a key"):
        Chat("m").greet()


@pytest.mark.parametrize("url", ["localhost:8000", "http://[::1", "http://localhost:port"])
def test_a_malformed_address_is_bad_input(monkeypatch, url):
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    with pytest.raises(BadInput, match="OPENAI_BASE_URL"):
        Chat("m")
