"""One short name for a kernel, whichever tool saw it."""

import re

import torch

MAX_NAME_CHARACTERS = 96
MAX_SYMBOL_CHARACTERS = 8192  # the profiler demangles none that is longer

_NAMESPACE = re.compile(r"\(anonymous namespace\)::|\b\w+::")
_FOREIGN = re.compile(r"[^A-Za-z0-9_<>,.:*+\- ]")


def demangled(symbol: str) -> str:
    if symbol.startswith("_Z") and symbol.isascii() and len(symbol) <= MAX_SYMBOL_CHARACTERS:
        return str(torch._C._demangle(symbol))
    return symbol


def short_name(signature: str) -> str:
    """Without its types and namespaces, and without template arguments that would not fit."""
    name, depth = "", 0
    for character in _NAMESPACE.sub("", signature[:MAX_SYMBOL_CHARACTERS]):
        if not depth and character == "(":
            break
        depth += (character == "<") - (character == ">")
        name += character
    if returned := re.match(r"void |enable_if<.*?>::type ", name):
        name = name[returned.end() :]
    if len(name) > MAX_NAME_CHARACTERS or _FOREIGN.search(name):
        name = name.partition("<")[0]
    return tamed_name(name) or "unnamed"


def tamed_name(name: str) -> str:
    """Fit for a terminal, a database and a table in a prompt."""
    return _FOREIGN.sub("", name[:MAX_NAME_CHARACTERS]).strip()
