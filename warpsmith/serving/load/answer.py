"""What came back for one request, and when each of its tokens arrived."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.float64]
CountedBy = Literal["usage", "length", "tokenizer", "events"]
"""The server's figure, the limit that the answer ran into, our own count, or one for an event."""


class Answer(NamedTuple):
    sent: float
    ended: float
    arrivals: Times
    """For each token, the seconds since it was sent."""
    counted_by: CountedBy = "usage"
    prompt_tokens: int | None = None


class Failure(NamedTuple):
    sent: float
    ended: float
    kind: str
    reason: str


def token_arrivals(events: Sequence[float], characters: Sequence[int], tokens: int) -> Times:
    """The protocol does not say which event held how many tokens, so their texts' lengths do."""
    times = np.asarray(events, dtype=np.float64)
    if tokens <= len(times):  # the server splits tokens, or each event has one
        chosen: NDArray[np.int64] = np.linspace(0, len(times) - 1, tokens).round().astype(int)
        return times[chosen]
    lengths = np.maximum(characters, 1)
    beyond_one = np.cumsum(np.maximum(tokens * lengths / lengths.sum() - 1, 0))
    extra = np.round(beyond_one / beyond_one[-1] * (tokens - len(times))).astype(int)
    return np.repeat(times, 1 + np.diff(extra, prepend=0))
