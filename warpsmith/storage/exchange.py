"""What a model was asked, and what it answered."""

from collections.abc import Iterable, Sequence
from typing import Literal

from warpsmith.storage.plan import Plan
from warpsmith.value import Value

CHARACTERS_PER_TOKEN = 3  # code takes more tokens than prose, so an estimate errs on the high side

Messages = tuple[dict[str, str], ...]


def characters_in(messages: Messages) -> int:
    return sum(len(message["content"]) for message in messages)


class Move(Value, frozen=True):
    """What one request asks for."""

    kind: Literal["explore", "improve", "repair"]
    strategy: str = ""
    """To explore."""
    parent: str | None = None
    """The digest of the candidate to improve or repair."""


class Request(Value, frozen=True):
    key: str
    """Its `custom_id` in a batch file. No other database has the same."""
    number: int
    round: int
    """One more than that of the latest reply that it knows of."""
    move: Move
    brevity: int
    """How much was left out, after earlier requests overflowed the model's context."""
    messages: Messages


class Reply(Value, frozen=True):
    model: str
    text: str = ""
    cut_off: bool = False
    overflow: Literal["refused", "truncated"] | None = None
    """What the provider did with a request that was too long for the model."""
    is_filtered: bool = False
    """Whether the provider's content filter turned the request down, in the words of `text`."""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    is_estimated: bool = False
    """Whether the provider left out the counts of tokens."""
    cost: float | None = None
    """In dollars, if the provider says."""


class Exchange(Value, frozen=True):
    request: Request
    reply: Reply | None = None

    @property
    def is_refused(self) -> bool:
        return self.reply is not None and self.reply.overflow == "refused"


class Usage(Value, frozen=True):
    replies: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    is_estimated: bool = False
    cost: float | None = None

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    @classmethod
    def of(cls, replies: Iterable[Reply], plan: Plan) -> "Usage":
        each = [
            cls(
                replies=1,
                prompt_tokens=reply.prompt_tokens,
                completion_tokens=reply.completion_tokens,
                is_estimated=reply.is_estimated,
                cost=_cost(reply, plan),
            )
            for reply in replies
            if reply.overflow != "refused"
        ]
        return cls.total(each)

    @classmethod
    def total(cls, parts: Sequence["Usage"]) -> "Usage":
        costs = [part.cost for part in parts if part.cost is not None]
        return cls(
            replies=sum(part.replies for part in parts),
            prompt_tokens=sum(part.prompt_tokens for part in parts),
            completion_tokens=sum(part.completion_tokens for part in parts),
            is_estimated=any(part.is_estimated for part in parts),
            cost=sum(costs) if costs else None,
        )


def _cost(reply: Reply, plan: Plan) -> float | None:
    if reply.cost is not None or plan.price is None:
        return reply.cost
    return (plan.price[0] * reply.prompt_tokens + plan.price[1] * reply.completion_tokens) / 1e6
