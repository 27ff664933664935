"""Reads and replaces the epsilon in a kernel's source, in Python and in C alike."""

import re
from typing import NamedTuple

LARGEST = 1e-3  # above that, a number is more likely a scale or a rate
_FLOAT = re.compile(r"(?<![\w.])(?:\d+\.\d*(?:e-?\d+)?|\d+e-?\d+)(?=f?(?![\w.]))", re.IGNORECASE)


class Swap(NamedTuple):
    old: float
    new: float


def is_epsilon(value: object) -> bool:
    return isinstance(value, float) and 0 < value <= LARGEST


def swapped(source: str, swap: Swap) -> str:
    return _FLOAT.sub(lambda m: repr(swap.new) if float(m[0]) == swap.old else m[0], source)


def without_epsilons(source: str) -> str:
    return _FLOAT.sub(lambda m: "0.0" if is_epsilon(float(m[0])) else m[0], source)
