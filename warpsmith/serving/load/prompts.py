"""Endless prompts, of which no two begin alike, so that no prefix cache can answer them."""

import itertools
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

from warpsmith.tracing.model.prompts import read_prompts

Prompt = str | list[int]
# After a space, each is one token for the usual tokenizers.
WORDS = (  # noqa: SIM905
    "time year people way day man thing woman life child world school state family student group "
    "country problem hand part place case week company system program question work number night "
    "point home water room mother area money story fact month right study book eye job word side "
    "kind head house service friend father power hour game line end member law car city name team"
).split()
TAG_WORDS = 6  # 36 bits, and shorter than the smallest block of a prefix cache


def random_words(length: int) -> Iterator[Prompt]:
    """Unseeded, or a second run would find the first one's prompts in the cache."""
    draw = random.Random()
    while True:
        yield " ".join(draw.choices(WORDS, k=length))


def random_ids(length: int, vocabulary: int) -> Iterator[Prompt]:
    draw = random.Random()
    while True:
        yield draw.choices(range(vocabulary), k=length)


def tagged(texts: Sequence[str]) -> Iterator[Prompt]:
    for text, tag in zip(itertools.cycle(texts), random_words(TAG_WORDS), strict=False):
        yield f"{tag}\n\n{text}"


def read_texts(path: Path) -> list[str]:
    """From a file as `capture` takes it. The messages of a chat become one text."""
    return ["".join(map(chr, prompt)) for prompt in read_prompts(path, _Characters())]


class _Characters:
    """In place of a tokenizer, since the server has the real one."""

    chat_template = None

    def __call__(self, text: str) -> dict[str, Iterator[int]]:
        return {"input_ids": map(ord, text)}
