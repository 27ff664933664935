"""`warpsmith load`. Nothing at the top may import torch."""

import math
import os
import resource
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, BadParameter, Option

from warpsmith.errors import BadInput, MissingKey
from warpsmith.terminal.options import Json
from warpsmith.terminal.reporting import reported, require_extra

if TYPE_CHECKING:
    from warpsmith.serving.load.events import CountTokens
    from warpsmith.serving.load.prompts import Prompt

KEY_VARIABLE = "WARPSMITH_API_KEY"  # not OPENAI_API_KEY, which is no secret for just any URL
MILLION = 1_000_000
PROMPT_TOKENS = 512
FEWEST_IN_A_TRIAL = 10  # fewer say nothing of a percentile


def _positive(value: float | None) -> float | None:
    if value is not None and not 0.001 <= value <= 1000 * MILLION:
        raise BadParameter("It must be a number from 0.001 to a billion.")
    return value


def _amount(metavar: str, help: str) -> Any:
    return Option(callback=_positive, metavar=metavar, help=help)


def load(
    url: Annotated[str, Argument(help="A server of OpenAI's protocol: http://HOST:PORT/v1.")],
    model: Annotated[str | None, Option(help="Default: the first that it lists.")] = None,
    chat: Annotated[bool, Option("--chat", help="Ask for chat completions.")] = False,
    key_from: Annotated[
        str | None, Option(metavar="VARIABLE", help=f"It holds the key. Default: {KEY_VARIABLE}.")
    ] = None,
    concurrency: Annotated[
        int | None, Option(min=1, max=MILLION, help="Requests at a time. Default: 1.")
    ] = None,
    rate: Annotated[float | None, _amount("N", "Poisson arrivals a second, instead.")] = None,
    requests: Annotated[
        int | None, Option(min=1, max=MILLION, help="Default: 8 for each at a time, or --seconds.")
    ] = None,
    seconds: Annotated[float, _amount("N", "How long a rate is kept up.")] = 30,
    prompt_tokens: Annotated[
        int | None, Option(min=1, max=10 * MILLION, help=f"Default: {PROMPT_TOKENS}.")
    ] = None,
    output_tokens: Annotated[int, Option(min=1, max=MILLION, help="Of each answer.")] = 128,
    prompts: Annotated[
        Path | None, Option(metavar="FILE", help="Your own, one a line, as text or .jsonl.")
    ] = None,
    token_ids: Annotated[
        int | None,
        Option(min=2, max=10 * MILLION, metavar="N", help="Send ids below N in place of words."),
    ] = None,
    allow_eos: Annotated[bool, Option("--allow-eos", help="Let answers end early.")] = False,
    temperature: Annotated[float | None, Option(min=0, max=2, help="Default: none sent.")] = None,
    tokenizer: Annotated[
        str | None, Option(metavar="MODEL", help="Counts tokens where the server does not.")
    ] = None,
    timeout: Annotated[float, _amount("SECONDS", "For a whole answer.")] = 300,
    first_deadline: Annotated[float, _amount("MS", "Fluidity: for the first token.")] = 1000,
    next_deadline: Annotated[float, _amount("MS", "Fluidity: for each later one.")] = 25,
    max_ttft: Annotated[float | None, _amount("MS", "Target: time to first token.")] = None,
    max_tpot: Annotated[float | None, _amount("MS", "Target: time per output token.")] = None,
    max_tbt: Annotated[float | None, _amount("MS", "Target: time between tokens.")] = None,
    min_fluidity: Annotated[float | None, _amount("X", "Target: fluidity index, up to 1.")] = None,
    percentile: Annotated[int, Option(help="Where targets must hold: 50, 90 or 99.")] = 99,
    capacity: Annotated[
        bool, Option("--capacity", help="Search for the highest rate that meets the targets.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Measure a language model's server under load."""
    with reported(as_json):
        require_extra("serving", "aiohttp")
        import asyncio

        from pydantic import SecretStr

        from warpsmith.serving.load.capacity import Targets, find_capacity
        from warpsmith.serving.load.metrics import Deadlines, Summary
        from warpsmith.serving.load.sender import Requests, open_sender
        from warpsmith.serving.load.traffic import closed_loop, measured, open_loop
        from warpsmith.terminal.load_report import note, print_capacity, print_summary, print_trial

        if concurrency and (rate or capacity):
            raise BadInput("--concurrency goes with neither --rate nor --capacity. Choose one.")
        if capacity and requests:
            raise BadInput("A trial of --capacity lasts for --seconds. Leave out --requests.")
        if capacity and not (max_ttft or max_tpot or max_tbt or min_fluidity):
            raise BadInput("--capacity needs --max-ttft, --max-tpot, --max-tbt or --min-fluidity.")
        if percentile not in (50, 90, 99) or (min_fluidity or 0) > 1:
            raise BadInput("--percentile takes 50, 90 or 99, and --min-fluidity up to 1.")
        if math.isnan(temperature or 0):
            raise BadInput("--temperature takes a number from 0 to 2.")
        key = _key(key_from)
        asked = Requests(
            url=url,
            key=SecretStr(key) if key else None,
            model=model,
            chat=chat,
            max_tokens=output_tokens,
            temperature=temperature,
            ignore_eos=not allow_eos,
            timeout=timeout,
        )
        deadlines = Deadlines(first_ms=first_deadline, next_ms=next_deadline)
        targets = Targets(
            percentile=percentile,
            ttft_ms=max_ttft,
            tpot_ms=max_tpot,
            tbt_ms=max_tbt,
            fluidity=min_fluidity,
        )
        source = _prompts(prompts, prompt_tokens, token_ids, chat)
        count = _counter(tokenizer) if tokenizer else None
        _allow_many_sockets()

        async def run() -> bool:
            async with open_sender(asked, source, note, count) as sender:

                async def at_rate(rate: float) -> Summary:
                    number = min(max(round(rate * seconds), FEWEST_IN_A_TRIAL), MILLION)
                    return await measured(
                        open_loop(sender.send, requests or number, rate), deadlines
                    )

                if capacity:
                    found = await find_capacity(at_rate, targets, rate or 1, print_trial)
                    print_capacity(found, as_json)
                    return found.requests_per_second is not None
                if rate:
                    summary = await at_rate(rate)
                else:
                    users = concurrency or 1
                    traffic = closed_loop(sender.send, requests or 8 * users, users)
                    summary = await measured(traffic, deadlines)
                print_summary(summary, missed := targets.missed(summary), as_json)
                return not missed

        if not asyncio.run(run()):
            raise typer.Exit(1)


def _key(variable: str | None) -> str:
    key = os.environ.get(variable or KEY_VARIABLE, "").strip()
    if variable and not key:  # not quoted, since it may be the key itself
        raise MissingKey("--key-from takes the name of an environment variable that holds a key.")
    if not (key.isascii() and key.isprintable()):
        raise MissingKey(f"{variable or KEY_VARIABLE} holds characters that no key has.")
    return key


def _prompts(
    file: Path | None, length: int | None, vocabulary: int | None, chat: bool
) -> Iterator["Prompt"]:
    from warpsmith.serving.load.prompts import random_ids, random_words, read_texts, tagged

    if file and (length or vocabulary):
        raise BadInput("--prompts goes with neither --prompt-tokens nor --token-ids. Choose one.")
    if vocabulary and chat:
        raise BadInput("A chat takes no token ids. Leave out --chat or --token-ids.")
    if file:
        return tagged(read_texts(file))
    length = length or PROMPT_TOKENS
    return random_ids(length, vocabulary) if vocabulary else random_words(length)


def _counter(model: str) -> "CountTokens":
    require_extra("models", "transformers")
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(model, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise BadInput(f"--tokenizer takes a Hugging Face name or folder. {error}") from None
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))


def _allow_many_sockets() -> None:
    """The usual 1,024 files would turn a long queue into failures that are not the server's."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
