"""Reads an exported file that comes back as a candidate, without running it."""

import ast
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate

from warpsmith.context.context import Workload
from warpsmith.kernels.candidate import Candidate
from warpsmith.shipping.export import MARK

_STRICT = "\n_dispatcher.recovers = False  # added by `warpsmith check`\n"

_Rules = list[tuple[str, str, dict[str, tuple[int, int]]]]


def without_recovery(candidate: Candidate) -> Candidate:
    """An exported file hides a kernel's failure from its caller, and must not from the judge."""
    return candidate.model_copy(update={"source": _strict(candidate.source)})


def only_falls_back(candidate: Candidate, device_kind: str, workloads: Sequence[Workload]) -> bool:
    """Whether it is an exported file that leaves all these workloads to PyTorch."""
    exports = _outermost_rules(candidate.source)
    return bool(exports) and not any(
        all(low <= workload.sizes.get(axis, 0) <= high for axis, (low, high) in ranges.items())
        for rules in exports
        for device, kernel, ranges in rules
        if device == device_kind and kernel not in ("eager", "compiled")
        for workload in workloads
    )


def _strict(source: str) -> str:
    data = source.encode()
    starts = [0, *accumulate(map(len, data.splitlines(keepends=True)))]
    for node, text in reversed(_nested(source)):
        if (strict := _strict(text)) != text:
            start = starts[node.lineno - 1] + node.col_offset
            end = starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)
            data = data[:start] + repr(strict).encode() + data[end:]
    return data.decode() + ("" if _rules(source) is None else _STRICT)


def _outermost_rules(source: str) -> list[_Rules]:
    if (rules := _rules(source)) is not None:
        return [rules]
    return [rules for _, text in _nested(source) for rules in _outermost_rules(text)]


def _nested(source: str) -> list[tuple[ast.Constant, str]]:
    """The strings that may hold an export, as a Solution's files do, in their order."""
    found = []
    with suppress(SyntaxError, ValueError):  # which is the judge's to report
        for node in ast.walk(ast.parse(source)) if MARK in source else ():
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                found += [(node, node.value)] if MARK in node.value else []
    return sorted(found, key=lambda each: (each[0].lineno, each[0].col_offset))


def _rules(source: str) -> _Rules | None:
    """The device, kernel and ranges of each. A formatter may have rewritten the file."""
    if MARK not in source:
        return None
    try:
        assigned = {
            ast.unparse(statement.targets[0]): statement.value
            for statement in ast.parse(source).body
            if isinstance(statement, ast.Assign)
        }
        calls = [node for node in ast.walk(assigned["RULES"]) if isinstance(node, ast.Call)]
        rules = [{each.arg: ast.literal_eval(each.value) for each in c.keywords} for c in calls]
        found = [(rule["device"], rule["kernel"], rule["ranges"]) for rule in rules]
    except (SyntaxError, ValueError, KeyError):  # edited by hand, and so a candidate like any other
        return None
    return found if "_dispatcher" in assigned else None
