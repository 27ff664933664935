"""The arguments that several commands share. Nothing here may import torch."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, TypeVar

from typer import Argument, BadParameter, Option

from warpsmith.errors import BadInput

Command = TypeVar("Command", bound=Callable[..., None])
LARGEST_NUMBER = 999_999_999  # that every database's integer holds


def _finite(value: Any) -> Any:
    numbers = value if isinstance(value, tuple) else [value or 0]
    if not all(0 <= number < math.inf for number in numbers):
        raise BadParameter("It must be a finite number, and not negative.")
    return value


Target = Annotated[str, Argument(help="A built-in op, or a context, problem or definition file.")]
Device = Annotated[
    Literal["cpu", "cuda"] | None, Option(help="By default cuda, where there is a GPU.")
]
Timeout = Annotated[
    float,
    Option(
        min=0.1, max=86400, callback=_finite, help="Seconds that a candidate may build and run for."
    ),
]
Dtype = Annotated[str | None, Option(help="Another than the target's: fp32, fp16 or bf16.")]
Workloads = Annotated[
    list[str] | None,
    Option(
        "--workload",
        metavar="AXIS=SIZE,...",
        help="Sizes in place of the target's. May be repeated.",
    ),
]
BatchInvariant = Annotated[
    str | None, Option(metavar="AXIS", help="A row's bits must not depend on this axis.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON value on standard output.")]
TimeLimit = Annotated[
    float | None,
    Option(callback=_finite, metavar="SECONDS", help="Stop after this long, to be resumed later."),
]
MinSpeedup = Annotated[
    float | None,
    Option(callback=_finite, metavar="X", help="Exit with 1 unless it is this many times faster."),
]
RandomWeights = Annotated[
    bool, Option("--random-weights", help="Load only the model's configuration.")
]
Host = Annotated[str, Option(help="The address to listen on.")]
Port = Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")]
Pins = Annotated[
    list[str] | None, Option(metavar="NAME=NUMBER", help="Keep a release; 0 for none.")
]
BenchNumber = Annotated[int | None, Option(min=1, max=LARGEST_NUMBER, help="A bench's number.")]
FallbackModel = Annotated[str | None, Option(help="The model to go on with if the first fails.")]

# By their names in a Plan. None leaves the default, or what a resumed run had.
_PLAN_OPTIONS: dict[str, object] = {
    "model": Annotated[str | None, Option(help="A chat model that writes kernels.")],
    "fallback_model": FallbackModel,
    "batch": Annotated[
        str | None, Option(metavar="FILE", help="Write the requests to this JSONL file, and stop.")
    ],
    "parallel": Annotated[
        int | None, Option(min=1, max=16, help="Requests at a time. Default: 3.")
    ],
    "max_requests": Annotated[int | None, Option(min=0, help="For each target. Default: 8.")],
    "max_seconds": Annotated[float | None, Option(callback=_finite, help="For each target.")],
    "max_total_tokens": Annotated[int | None, Option(min=0, help="For each target.")],
    "max_cost": Annotated[float | None, Option(callback=_finite, help="Dollars for each target.")],
    "price": Annotated[
        tuple[float, float] | None,
        Option(callback=_finite, metavar="IN OUT", help="Dollars for a million tokens."),
    ],
    "max_tokens": Annotated[int | None, Option(min=1, help="The longest reply.")],
    "patience": Annotated[
        int | None, Option(min=1, help="Stop after this many replies without a gain. Default: 6.")
    ],
}


def with_plan_options(command: Command) -> Command:
    """Declares the options that the command takes as `**options`."""
    *named, _ = inspect.signature(command).parameters.values()
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _PLAN_OPTIONS.items()
    ]
    vars(command)["__signature__"] = inspect.Signature([*named, *added])
    command.__annotations__ |= _PLAN_OPTIONS
    return command


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def pins_in(texts: list[str] | None) -> dict[str, int]:
    pins: dict[str, int] = {}
    for text in texts or ():
        name, _, number = text.rpartition("=")
        if not (name and number.isdecimal() and len(number) <= len(str(LARGEST_NUMBER))):
            raise BadInput(f"--pin takes NAME=NUMBER, unlike {text!r}. See `warpsmith releases`.")
        if pins.setdefault(name, int(number)) != int(number):
            raise BadInput(f"--pin gives {name!r} two numbers. Keep one.")
    return pins
