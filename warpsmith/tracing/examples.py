"""Example calls as people write them."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from warpsmith.errors import BadInput

_FORMS = (
    "example_inputs is a tuple of arguments, a dict of keyword arguments, or a list of those "
    "for several calls."
)


class Arguments(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def calls_in(example_inputs: Any, function: Callable[..., Any]) -> list[Arguments]:
    """A list of tensors is one call or several, whichever the function takes."""
    is_list = isinstance(example_inputs, list)
    given = example_inputs if is_list else [example_inputs]
    if is_list and len(given) > 1 and not all(isinstance(x, tuple | Mapping) for x in given):
        as_one = not _mismatch(function, Arguments(tuple(given), {}))
        if as_one and not _mismatch(function, Arguments(tuple(given[:1]), {})):
            raise BadInput(f"This list could be one call or {len(given)}. {_FORMS}")
        given = [tuple(given)] if as_one else given
    calls = list(map(_arguments, given))
    if not calls:
        raise BadInput(f"There are no examples. {_FORMS}")
    for number, call in enumerate(calls, 1):
        if reason := _mismatch(function, call):
            raise BadInput(f"Example {number} does not fit the function: {reason}. {_FORMS}")
    return calls


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    try:
        is_module = isinstance(function, torch.nn.Module)
        return inspect.signature(function.forward if is_module else function)  # type: ignore[attr-defined]
    except ValueError:  # torch's own functions have none
        return inspect.signature(lambda *x, **options: None)


def _arguments(example: Any) -> Arguments:
    if isinstance(example, Mapping):
        return Arguments((), dict(example))
    return Arguments(example if type(example) is tuple else (example,), {})


def _mismatch(function: Callable[..., Any], call: Arguments) -> str:
    try:
        signature_of(function).bind(*call.args, **call.kwargs)
    except TypeError as error:
        return str(error)
    return ""
