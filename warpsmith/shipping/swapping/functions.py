"""Gives one forward() stand-ins for the functions that it calls, and leaves their module alone."""

import dis
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType
from typing import Any

from warpsmith.tracing.invocation import SETTINGS

_LIBRARIES = ("torch", "math")
_BUILTINS = {
    *("abs", "bool", "enumerate", "float", "int", "isinstance", "len", "list", "max", "min"),
    *("range", "sum", "tuple", "zip", "AssertionError", "TypeError", "ValueError"),
}


def functions_in(forward: FunctionType) -> dict[str, FunctionType]:
    """The global ones that it only calls, and that only compute."""
    steps = list(_instructions(forward.__code__))
    names = {each.argval for each in steps if each.opname == "LOAD_GLOBAL"}
    if "globals" in names or any(
        each.opname in ("STORE_GLOBAL", "DELETE_GLOBAL") for each in steps
    ):
        return {}
    for step, following in pairwise(steps):
        is_called = (step.arg or 0) & 1 and following.opname not in ("LOAD_ATTR", "LOAD_METHOD")
        if step.opname == "LOAD_GLOBAL" and not is_called:
            names.discard(step.argval)
    found = {name: forward.__globals__.get(name) for name in sorted(names)}
    return {
        name: value
        for name, value in found.items()
        if isinstance(value, FunctionType) and not _is_of_a_library(value)
        if _only_computes(value, set())
    }


def with_stand_ins(
    forward: FunctionType, stand_ins: Mapping[str, tuple[FunctionType, Callable[..., Any]]]
) -> FunctionType:
    real = forward.__globals__

    class Globals(dict[str, Any]):
        """Looks each name up anew, so that one which is bound to something else later is seen."""

        def __missing__(self, name: str) -> Any:
            value, pair = real[name], stand_ins.get(name)
            return pair[1] if pair and pair[0] is value else value

    # The interpreter reads these without asking __missing__.
    names = Globals({name: value for name, value in real.items() if name.startswith("__")})
    twin = FunctionType(forward.__code__, names, None, forward.__defaults__, forward.__closure__)
    twin.__kwdefaults__ = forward.__kwdefaults__
    return twin


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _instructions(each)


def _is_of_a_library(value: Any) -> bool:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return str(name).partition(".")[0] in _LIBRARIES


def _only_computes(value: Any, visited: set[int]) -> bool:
    """It is called on made-up arguments, and skipped later, so it must not print or save."""
    if isinstance(value, SETTINGS) or _is_of_a_library(value) or id(value) in visited:
        return True
    if not isinstance(value, FunctionType) or value.__closure__:
        return False
    visited.add(id(value))
    for step in _instructions(value.__code__):
        if step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME"):
            return False
        if step.opname == "LOAD_GLOBAL":
            if step.argval not in value.__globals__:
                if step.argval not in _BUILTINS:
                    return False
            elif not _only_computes(value.__globals__[step.argval], visited):
                return False
    return True
