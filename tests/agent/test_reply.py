import pytest

from warpsmith.agent.reply import NoCode, code_in
from warpsmith.storage.exchange import Reply

CODE = "def run(x):\n    return x\n"
BLOCK = f"```python\n{CODE}```\n"


def reply(text, cut_off=False):
    return Reply(model="m", text=text, cut_off=cut_off)


@pytest.mark.parametrize(
    "text",
    [
        f"Here it is:\n{BLOCK}Enjoy.",
        BLOCK.replace("\n", "\r\n"),
        BLOCK.replace("python", ""),
        CODE,
        f"```python\ndef run(x): ...\n```\nBetter:\n{BLOCK}",
        f"{BLOCK}Use it so:\n```python\nprint(run(1))\n```",
        f"```cpp\nint x;\n```\n{BLOCK}",
        f"<think>```python\ndef run(): draft\n```</think>{BLOCK}",
        "1. The file:\n   ```python\n   def run(x):\n       return x\n   ```",
    ],
)
def test_the_candidate_is_found(text):
    assert code_in(reply(text)) == CODE


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (reply("I cannot."), "no ```python block"),
        (reply(""), "cut off"),
        (reply(f"```python\n{CODE}"), "cut off"),
        (reply(f"<think>\n{BLOCK}"), "cut off"),
        (reply(CODE, cut_off=True), "cut off"),
    ],
)
def test_a_reply_without_whole_code_says_so(given, reason):
    with pytest.raises(NoCode, match=reason):
        code_in(given)
