"""Reads an exported file that comes back as a candidate, without running it."""

import ast
from collections.abc import Sequence

from warpsmith.context.context import Workload
from warpsmith.kernels.candidate import Candidate
from warpsmith.shipping.export import MARK

_STRICT = "\n_dispatcher.recovers = False  # added by `warpsmith check`\n"


def without_recovery(candidate: Candidate) -> Candidate:
    """An exported file hides a kernel's failure from its caller, and must not from the judge."""
    if _rules(candidate.source) is None:
        return candidate
    return candidate.model_copy(update={"source": candidate.source + _STRICT})


def only_falls_back(candidate: Candidate, device_kind: str, workloads: Sequence[Workload]) -> bool:
    """Whether it is an exported file that leaves all these workloads to PyTorch."""
    rules = _rules(candidate.source)
    return rules is not None and not any(
        all(low <= workload.sizes.get(axis, 0) <= high for axis, (low, high) in ranges.items())
        for device, kernel, ranges in rules
        if device == device_kind and kernel not in ("eager", "compiled")
        for workload in workloads
    )


def _rules(source: str) -> list[tuple[str, str, dict[str, tuple[int, int]]]] | None:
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
