"""What a server and its engine tell each other. Tuples, since thousands cross in a second."""

from typing import Literal, NamedTuple

MOST_LOGPROBS = 20  # as OpenAI allows


class Generation(NamedTuple):
    prompt: tuple[int, ...]
    max_tokens: int
    temperature: float = 1.0
    top_p: float = 1.0
    seed: int | None = None
    logprobs: int | None = None
    """How many of the likeliest tokens to report beside the chosen one. None reports nothing."""
    ignore_eos: bool = False


class Token(NamedTuple):
    id: int
    finish: Literal["stop", "length"] | None = None
    """With "stop", this is the end-of-sequence token, which is no part of the text."""
    logprob: float | None = None
    """The model's own, before temperature and top-p, as are those of `likeliest`."""
    likeliest: tuple[tuple[int, float], ...] = ()


class Limits(NamedTuple):
    device: str
    vocabulary: int
    max_context: int
    """Of a prompt and its answer together."""
    pages: int


class Status(NamedTuple):
    running: int = 0
    waiting: int = 0
    used_pages: int = 0
    preemptions: int = 0
    releases: tuple[tuple[str, int], ...] = ()
    """The names and numbers of those that are live."""
    speedup: float | None = None
    """Over the same engine without them, as the gate measured it."""


class Submit(NamedTuple):
    key: int
    generation: Generation


class Cancel(NamedTuple):
    key: int


class Report(NamedTuple):
    tokens: list[tuple[int, Token]]
    status: Status


class Note(NamedTuple):
    """For the operator."""

    text: str
