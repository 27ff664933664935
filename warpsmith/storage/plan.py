"""How a run searches, and what it may spend. It is stored with the run, for `resume`."""

from typing import Literal

from warpsmith.errors import BadInput
from warpsmith.kernels.candidate import Candidate
from warpsmith.value import Value

LimitField = Literal["max_tokens", "max_completion_tokens"]


class Plan(Value, frozen=True):
    own: Candidate | None = None
    """The user's kernel."""
    model: str | None = None
    fallback_model: str | None = None
    batch: str | None = None
    """The file that takes the requests, in place of a provider."""
    parallel: int = 3
    """The requests that wait for their replies at one time."""
    max_tokens: int | None = None
    """Of one reply."""
    limit_field: LimitField = "max_tokens"
    price: tuple[float, float] | None = None
    """Dollars for a million tokens of prompt, and of reply."""

    max_requests: int = 8
    max_seconds: float | None = None
    max_total_tokens: int | None = None
    max_cost: float | None = None
    patience: int = 6
    """The replies in a row that may bring no gain."""
    needs_approval: bool = False
    """Whether new code from a model waits for a person before it is released."""

    def check(self) -> None:
        if not self.model and (self.batch or self.fallback_model):
            option = "--batch" if self.batch else "--fallback-model"
            raise BadInput(f"{option} needs --model, the name of the model that is to answer.")
        if self.batch and self.fallback_model:
            raise BadInput(
                "A batch is for one model. Give --fallback-model to `warpsmith answer` instead, "
                "or another --model to `warpsmith resume`."
            )
        if self.max_cost is not None and not self.price:
            raise BadInput(
                "--max-cost needs the model's price, in dollars for a million tokens of prompt "
                "and of reply, as in --price 1.25 10."
            )
