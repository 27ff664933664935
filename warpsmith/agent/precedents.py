"""Kernels that won on similar ops, from the releases and the library, as examples for a model."""

import ast
import re
from functools import cache, lru_cache
from typing import NamedTuple

import torch

from warpsmith.agent.history import History
from warpsmith.agent.matching.adapter import kernel_in
from warpsmith.agent.syntax import parsed
from warpsmith.context.source import ContextSource
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import headers, library_kernels, op_names, read_target
from warpsmith.storage.database import Database
from warpsmith.storage.queries import current_releases

MAX_PRECEDENTS = 2
DESCRIBED_HEADER = "vectors.h"
LEAST_LIKENESS = 0.3
LONGEST_SOURCE = 16_000  # characters; most winners in CUDA C++ have over 10,000
# The op that does the arithmetic shapes a kernel far more than those that follow it.
HEAVY_WEIGHT = 4
_HEAVY = {
    "product": re.compile(r"linear|matmul|(add|b|badd|baddb)?mm|einsum"),
    "convolution": re.compile(r"conv(transpose)?\dd"),
    "transposed": re.compile(r"convtranspose\dd"),
    "attention": re.compile(r".*attention"),
    "normalization": re.compile(r".*norm(\dd)?"),
}
_PLUMBING = re.compile(r"rand.*|tensor|parameter|module|clone|detach|float|half|zeros|ones|size")


class Precedent(NamedTuple):
    context: str
    candidate: Candidate
    speedup: float | None
    """None for a kernel of the library."""


def precedents(history: History, database: Database) -> list[Precedent]:
    """The most alike first, and none that the run has judged, with or without an adapter."""
    device, ours = history.device, _operations(_text_of(history.task.context))
    found = [
        (
            release.context,
            Precedent(release.context.name, route.entry.candidate, route.lead.speedup),
        )
        for release in current_releases(database)
        for route in release.routes
        if release.device.type == device.type and route.entry and route.lead
        if not (history.is_in_bench and release.context.name == history.task.context.name)
    ]
    found += [
        (read_target(op), Precedent(op, candidate, None))
        for op in op_names()
        for language, candidate in library_kernels(op).items()
        if language in device.languages
    ]
    likeness = {each: _likeness(ours, _operations(_text_of(context))) for context, each in found}
    judged = {kernel_in(each.source) for each in history.candidates}
    judged |= {bar.kernel for bar in history.bars if not bar.entry}  # a copy could not win
    nearest: dict[str, Precedent] = {}
    for each in sorted(likeness, key=lambda each: (-likeness[each], -(each.speedup or 0))):
        source = each.candidate.source
        is_alike = likeness[each] >= LEAST_LIKENESS
        if is_alike and _is_readable(source) and kernel_in(source) not in judged:
            nearest.setdefault(each.context, each)
    return list(nearest.values())[:MAX_PRECEDENTS]


def _is_readable(source: str) -> bool:
    """The rules describe one header. A kernel that lies in another would show nothing."""
    hidden = (name for name in headers() if name != DESCRIBED_HEADER)
    return len(source) <= LONGEST_SOURCE and not any(f"<{name}>" in source for name in hidden)


def _text_of(context: ContextSource) -> str:
    return context.problem.text if context.problem else context.reference


def _likeness(ours: frozenset[str], theirs: frozenset[str]) -> float:
    def weight(names: frozenset[str]) -> int:
        return sum(HEAVY_WEIGHT if name in _HEAVY else 1 for name in names)

    return weight(ours & theirs) / (weight(ours | theirs) or 1)


@lru_cache(maxsize=1024)
def _operations(source: str) -> frozenset[str]:
    """The functions and layers of PyTorch that it calls, and the kinds that they are of."""
    names = set()
    for node in ast.walk(parsed(source) or ast.Pass()):
        if isinstance(node, ast.MatMult):
            names.add("matmul")
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            names.add(_plain(node.func.attr))
    names = {name for name in names & _vocabulary() if not _PLUMBING.fullmatch(name)}
    kinds = {kind for kind, pattern in _HEAVY.items() if any(map(pattern.fullmatch, names))}
    return frozenset(names | kinds)


@cache
def _vocabulary() -> set[str]:
    return {_plain(name) for each in (torch, torch.nn, torch.nn.functional) for name in dir(each)}


def _plain(name: str) -> str:
    """The same for LayerNorm and layer_norm."""
    return name.lower().replace("_", "")
