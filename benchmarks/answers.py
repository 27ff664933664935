"""Compares the greedy answers of `warpsmith serve` in fp32 with those of Transformers.

    python benchmarks/answers.py MODEL [cpu|cuda]

Each prompt goes through OpenAI's own client four times: alone and in a mixed batch, streamed and
not. The exit status is 1 if any answer differs, or if no answer had a character that spans tokens.
"""

import subprocess
import sys
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import openai
import torch
import transformers

STORY = "The ferry left at dawn, and the keeper counted the gulls on the pier. "
# A string is completed, and a list holds the turns of a chat. Each comes with its max_tokens.
PROMPTS: list[tuple[str | list[str], int]] = [
    (["What is the capital of France?"], 40),
    (["Write a Python function that reverses a string."], 64),
    (["Repeat exactly: 日本語のテキストです"], 48),
    (["Reply with five emoji, like 🙂🚀🎉"], 33),
    (["Translate into Russian: Good morning, my friend."], 40),
    (["My name is Zoë.", "Hello, Zoë!", "What is my name?"], 24),
    ([STORY * 45 + "Who counted the gulls?"], 24),  # several chunks of prefill
    ("Once upon a time", 56),
    ("🙂🚀🙂🚀🙂🚀🙂🚀", 31),
    ("こんにちは、世界。こんにちは、", 29),
    ("def fibonacci(n):\n", 48),
    ("1, 2, 3,", 1),
]


class Answer(NamedTuple):
    text: str
    finish: str
    prompt_tokens: int
    tokens: int


@contextmanager
def served(*words: object) -> Iterator[str]:
    """The URL of the real command, which must stop cleanly and print no traceback."""
    command = [sys.executable, "-m", "warpsmith", "serve", *map(str, words), "--port", "0"]
    lines: list[str] = []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:

        def echo(until: str | None = None) -> None:
            for line in process.stderr or ():
                lines.append(line)
                print(line, end="", file=sys.stderr)
                if until and line.startswith(until):
                    return

        try:
            echo(until="Serving on ")
            if not (lines and lines[-1].startswith("Serving on ")):
                sys.exit("The server did not start.")
            url = lines[-1].split()[-1]
            (rest := threading.Thread(target=echo, daemon=True)).start()
            yield url
        finally:
            process.terminate()
        rest.join()
    if process.returncode or "Traceback" in "".join(lines):
        sys.exit(f"The server printed a traceback or failed. Its status: {process.returncode}.")


def messages_of(turns: list[str]) -> list[Any]:
    return [{"role": ("user", "assistant")[n % 2], "content": each} for n, each in enumerate(turns)]


def by_transformers(name: str, device: str) -> tuple[list[Answer], int]:
    """With the number of their tokens that are only a part of a character."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)
    ends, answers, parts = torch.tensor(model.generation_config.eos_token_id), [], 0
    for prompt, most in PROMPTS:
        if isinstance(prompt, str):
            inputs = tokenizer(prompt, return_tensors="pt")
        else:
            inputs = tokenizer.apply_chat_template(
                messages_of(prompt), add_generation_prompt=True, return_tensors="pt"
            )
        options = {"do_sample": False, "repetition_penalty": 1.0, "max_new_tokens": most}
        ids = model.generate(**inputs.to(device), **options)[0].tolist()
        length = inputs["input_ids"].shape[1]
        start = 0 if isinstance(prompt, str) else length  # a completion goes on from its prompt
        before, whole = (
            tokenizer.decode(each, skip_special_tokens=True)
            for each in (ids[start:length], ids[start:])
        )
        finish = "stop" if ids[-1] in ends else "length"
        answers.append(Answer(whole.removeprefix(before), finish, length, len(ids) - length))
        parts += sum("\ufffd" in tokenizer.decode(each) for each in ids[length:])
    return answers, parts


def ask(client: openai.OpenAI, prompt: str | list[str], most: int, stream: bool) -> Answer:
    options: dict[str, Any] = {"model": "model", "temperature": 0, "max_tokens": most}
    if stream:
        options |= {"stream": True, "stream_options": {"include_usage": True}}
    if isinstance(prompt, str):
        reply = client.completions.create(prompt=prompt, **options)
    else:
        reply = client.chat.completions.create(messages=messages_of(prompt), **options)
    chunks = list(reply) if stream else [reply]
    choices, usage = [choice for each in chunks for choice in each.choices], chunks[-1].usage
    text = "".join(
        each.text if isinstance(prompt, str) else (each.delta if stream else each.message).content
        for each in choices
    )
    return Answer(text, choices[-1].finish_reason, usage.prompt_tokens, usage.completion_tokens)


def main(name: str, device: str = "cpu") -> int:
    warnings.filterwarnings("ignore", "deprecated")  # the client says so of completions
    expected, parts = by_transformers(name, device)
    tokens, differences = sum(each.tokens for each in expected), 0
    print(f"{len(expected)} answers of {tokens} tokens; {parts} are only a part of a character.")
    with served(name, "--name", "model", "--dtype", "fp32", "--device", device) as url:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="-", max_retries=0)
        for manner, at_once in (("alone", 1), ("in a mixed batch", len(PROMPTS))):
            for stream in (False, True):
                with ThreadPoolExecutor(at_once) as pool:
                    asked = [pool.submit(ask, client, *each, stream) for each in PROMPTS]
                pairs = zip((each.result() for each in asked), expected, strict=True)
                wrong = [(ours, theirs) for ours, theirs in pairs if ours != theirs]
                form, equal = "Streamed" if stream else "Whole", len(PROMPTS) - len(wrong)
                print(f"{form}, {manner}: {equal} of {len(PROMPTS)} are equal.")
                for ours, theirs in wrong:
                    print(f"  endpoint:     {ours}\n  Transformers: {theirs}")
                differences += len(wrong)
    return int(bool(differences or not parts))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if 1 < len(sys.argv) < 4 else __doc__)
