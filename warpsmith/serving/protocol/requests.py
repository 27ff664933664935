"""What a client may ask for. Whatever else it asks for is refused."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import from_json

from warpsmith.serving.access import Refusal, invalid
from warpsmith.serving.messages import MOST_LOGPROBS

MOST_CHOICES = 128  # as OpenAI allows
MOST_STOPS, LONGEST_STOP = 16, 256  # each token is searched for all of them

Stop = Annotated[str, Field(min_length=1, max_length=LONGEST_STOP)]
Count = Annotated[int, Field(ge=1)]
Likeliest = Annotated[int, Field(ge=0, le=MOST_LOGPROBS)]
SOME = Field(min_length=1, fail_fast=True)


def _one_of(expected: str) -> WrapValidator:
    """Pydantic would give an error for each member of a union."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"Give {expected}") from None

    return WrapValidator(validate)


class Fields(BaseModel, strict=True, extra="forbid", allow_inf_nan=False):
    neutral: ClassVar[dict[str, list[Any]]] = {}
    """For what we cannot do, the values that ask for nothing. Null always does."""

    @model_validator(mode="before")
    @classmethod
    def _without_the_neutral(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError("Give a JSON object")
        return {
            name: value
            for name, value in given.items()
            if value is not None and value not in cls.neutral.get(name, ())
        }


class StreamOptions(Fields):
    neutral = {"include_obfuscation": [False], "continuous_usage_stats": [False]}
    include_usage: bool = False


class Request(Fields):
    neutral = {
        "frequency_penalty": [0],
        "presence_penalty": [0],
        "logit_bias": [{}],
        "echo": [False],
        # vLLM's, which its clients send unasked
        "top_k": [0, -1],
        "min_p": [0],
        "min_tokens": [0],
        "repetition_penalty": [1],
        "stop_token_ids": [[]],
        "skip_special_tokens": [True],
        "include_stop_str_in_output": [False],
    }
    model: str
    max_tokens: Count | None = None
    n: Annotated[Count, Field(le=MOST_CHOICES)] = 1
    temperature: Annotated[float, Field(ge=0, le=2)] = 1
    top_p: Annotated[float, Field(ge=0, le=1)] = 1
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    stop: Annotated[
        Stop | Annotated[list[Stop], Field(max_length=MOST_STOPS, fail_fast=True)],
        _one_of(f"up to {MOST_STOPS} strings, each of 1 to {LONGEST_STOP} characters"),
    ] = []
    stream: bool = False
    stream_options: StreamOptions | None = None
    ignore_eos: bool = False
    # These two say who is asking, and ask for nothing.
    user: str | None = None
    safety_identifier: str | None = None

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            request = cls.model_validate(from_json(body))
        except ValidationError as error:
            raise _refusal(error) from None
        except ValueError as error:
            raise Refusal(f"The request is not valid JSON: {error}.") from None
        request._require_agreement()
        return request

    def _require_agreement(self) -> None:
        if self.wants_usage and not self.stream:
            raise Refusal("stream_options needs stream to be true.", param="stream_options")

    @property
    def stops(self) -> list[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop

    @property
    def wants_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)


def _refusal(error: ValidationError) -> Refusal:
    errors = error.errors(include_url=False, include_input=False)
    refusal = invalid(errors)
    if errors[0]["type"] != "extra_forbidden":
        return refusal
    message = f"This server cannot honour {refusal.param}. Leave it out."
    return Refusal(message, param=refusal.param, code="unsupported_parameter")


Ids = Annotated[list[int], SOME]


class CompletionRequest(Request):
    neutral = Request.neutral | {"suffix": [""]}
    prompt: Annotated[
        str | Ids | Annotated[list[str], SOME] | Annotated[list[Ids], SOME],
        _one_of("a string, a list of token ids, or a list of either, and no empty list"),
    ]
    logprobs: Likeliest | None = None
    best_of: Count | None = None

    def _require_agreement(self) -> None:
        super()._require_agreement()
        if self.best_of not in (None, self.n):
            message = "This server cannot honour a best_of that differs from n. Leave it out."
            raise Refusal(message, param="best_of", code="unsupported_parameter")

    @property
    def prompts(self) -> list[str | list[int]]:
        given: Any = self.prompt
        return [given] if isinstance(given, str) or isinstance(given[0], int) else given


class TextPart(Fields):
    type: Literal["text"]
    text: str


class Message(Fields):
    neutral = {"tool_calls": [[]], "annotations": [[]]}  # as in an answer that is sent back
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[
        str | Annotated[list[TextPart], SOME], _one_of('a string, or parts of the type "text"')
    ]

    def for_template(self) -> dict[str, str]:
        content = self.content
        text = content if isinstance(content, str) else "\n".join(each.text for each in content)
        return {"role": "system" if self.role == "developer" else self.role, "content": text}


class ChatRequest(Request):
    neutral = Request.neutral | {
        "tools": [[]],
        "tool_choice": ["none", "auto"],
        "parallel_tool_calls": [True, False],
        "functions": [[]],
        "function_call": ["none", "auto"],
        "response_format": [{"type": "text"}],
        "modalities": [["text"]],
        "service_tier": ["auto", "default"],
        "verbosity": ["medium"],
        "store": [False],
        "metadata": [{}],
    }
    messages: Annotated[list[Message], SOME]
    max_completion_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: Likeliest = 0

    def _require_agreement(self) -> None:
        super()._require_agreement()
        if self.top_logprobs and not self.logprobs:
            raise Refusal("top_logprobs needs logprobs to be true.", param="top_logprobs")
        if len({self.max_tokens, self.max_completion_tokens} - {None}) > 1:
            raise Refusal("max_tokens and max_completion_tokens differ.", param="max_tokens")
