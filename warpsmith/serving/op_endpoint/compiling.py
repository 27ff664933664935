"""Keeps Triton from compiling inside a request, at sizes that the warm-up did not foresee."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from triton import knobs

_is_in_request = ContextVar("is_in_request", default=False)


class NotCompiled(Exception):
    pass


@contextmanager
def without_compiling() -> Iterator[None]:
    """Other threads still compile."""
    knobs.runtime.jit_cache_hook = _before_compiling
    token = _is_in_request.set(True)
    try:
        yield
    finally:
        _is_in_request.reset(token)


def _before_compiling(**_: Any) -> None:
    if _is_in_request.get():
        raise NotCompiled
