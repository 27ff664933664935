"""The figures of a run, from the times at which tokens arrived."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from warpsmith.serving.load.answer import Answer, CountedBy, Failure, Times
from warpsmith.value import Value

MOST_BUSY = 0.85  # of a core; beyond it, events wait for the client to read them
MOST_LAG_MS = 10  # an idle loop wakes within 1 or 2 ms


class Deadlines(Value, frozen=True):
    first_ms: float = 1000
    next_ms: float = 25


class Spread(Value, frozen=True):
    mean: float
    min: float
    p1: float
    p10: float
    p50: float
    p90: float
    p99: float
    max: float

    @classmethod
    def of(cls, values: Times) -> "Spread | None":
        if not len(values):
            return None
        marks = np.percentile(values, [0, 1, 10, 50, 90, 99, 100])
        return cls(**dict(zip(cls.model_fields, [values.mean(), *marks], strict=True)))


class ClientLoad(Value, frozen=True):
    busy: float
    """The share of a core that it used."""
    lag_p99_ms: float
    """How late it woke for a timer, and so for a token."""
    is_the_limit: bool

    @classmethod
    def of(cls, busy: float, lags: Sequence[float]) -> "ClientLoad":
        lag = 1000 * float(np.percentile(lags or [0], 99))
        return cls(busy=busy, lag_p99_ms=lag, is_the_limit=busy > MOST_BUSY or lag > MOST_LAG_MS)


class Failures(Value, frozen=True):
    count: int
    example: str


class Summary(Value, frozen=True):
    requests: int
    answered: int
    failures: dict[str, Failures]
    seconds: float
    requests_per_second: float
    output_tokens: int
    tokens_per_second: float
    mean_prompt_tokens: float | None
    counted_by: dict[CountedBy, int]
    ttft_ms: Spread | None
    tpot_ms: Spread | None
    tbt_ms: Spread | None
    latency_ms: Spread | None
    fluidity: Spread | None
    deadlines: Deadlines
    backlog_growth: float
    """The seconds that the wait for a first token grew by in each second."""
    client: ClientLoad


def fluidity(arrivals: Times, deadlines: Deadlines) -> float:
    """Etalon's index: the share of a request's deadlines that its tokens met."""
    due, slot = deadlines.first_ms, deadlines.next_ms
    met = missed = 0
    for arrival in (1000 * arrivals).tolist():
        if arrival <= due:
            met += 1
            due += slot  # not from its arrival, so an early token leaves slack
        else:
            missed += 1 + int((arrival - due) // slot)
            due = arrival + slot
    return met / (met + missed)


def summarize(
    results: Sequence[Answer | Failure], deadlines: Deadlines, client: ClientLoad
) -> Summary:
    answers = [each for each in results if isinstance(each, Answer)]
    failures = [each for each in results if isinstance(each, Failure)]
    reasons = {each.kind: each.reason for each in reversed(failures)}
    seconds = max(each.ended for each in results) - min(each.sent for each in results)
    timed = [each.arrivals for each in answers if len(each.arrivals)]
    tokens = sum(map(len, timed))
    prompts = [each.prompt_tokens for each in answers if each.prompt_tokens is not None]
    per_token = [(each[-1] - each[0]) / (len(each) - 1) for each in timed if len(each) > 1]
    return Summary(
        requests=len(results),
        answered=len(answers),
        failures={
            kind: Failures(count=count, example=reasons[kind])
            for kind, count in Counter(each.kind for each in failures).most_common()
        },
        seconds=seconds,
        requests_per_second=len(answers) / seconds,
        output_tokens=tokens,
        tokens_per_second=tokens / seconds,
        mean_prompt_tokens=sum(prompts) / len(prompts) if prompts else None,
        counted_by=Counter(each.counted_by for each in answers),
        ttft_ms=_in_ms([each[0] for each in timed]),
        tpot_ms=_in_ms(per_token),
        tbt_ms=_in_ms(np.concatenate([np.empty(0), *map(np.diff, timed)])),
        latency_ms=_in_ms([each.ended - each.sent for each in answers]),
        fluidity=Spread.of(np.array([fluidity(each, deadlines) for each in timed])),
        deadlines=deadlines,
        backlog_growth=_backlog_growth(answers),
        client=client,
    )


def _in_ms(seconds: Sequence[float] | Times) -> Spread | None:
    return Spread.of(1000 * np.asarray(seconds, dtype=np.float64))


def _backlog_growth(answers: Sequence[Answer]) -> float:
    """From the medians of the first and the last third, which one slow request does not move."""
    waits = sorted((each.sent, each.arrivals[0]) for each in answers if len(each.arrivals))
    if not (third := len(waits) // 3):
        return 0
    span, growth = np.median(waits[-third:], axis=0) - np.median(waits[:third], axis=0)
    return float(growth / span) if span else 0
