"""Endless prompts, of which no two begin alike, so that no prefix cache can answer them."""

import itertools
import json
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

from warpsmith.errors import UnreadableFile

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


def read_prompts(path: Path) -> list[str]:
    """One a line. In a .jsonl file, a line is a string or an object with a "prompt"."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        raise UnreadableFile(f"Cannot read prompts from {path}: {error}.") from None
    texts = [
        _from_json(line, f"Line {number} of {path}") if path.suffix == ".jsonl" else line
        for number, line in enumerate(lines, 1)
        if line.strip()
    ]
    if not texts:
        raise UnreadableFile(f"{path} holds no prompt. Write one on each line.")
    return texts


def _from_json(line: str, place: str) -> str:
    try:
        value = json.loads(line)
    except ValueError:
        value = None
    text = value.get("prompt") if isinstance(value, dict) else value
    if not isinstance(text, str):
        raise UnreadableFile(f'{place} must be a JSON string, or an object with one as "prompt".')
    return text
