"""A run's candidates with their verdicts, each under the one that it set out to improve."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from warpsmith.agent.history import History
from warpsmith.evaluators.evaluation import Evaluation, overall_speedup
from warpsmith.kernels.candidate import Candidate
from warpsmith.service.dashboard.workloads import Comparison
from warpsmith.storage.records import Attempt, Run

DEEPEST = 6  # levels that are indented; a longer line of repairs would leave no room for names


@dataclass(frozen=True)
class Node:
    candidate: Candidate
    digest: str
    decisive: Evaluation | None
    """None until it is judged."""
    times: tuple[float, ...]
    """Of its best configuration on each workload. Empty, unless it is correct and was timed."""
    speedup: float | None
    wins: int
    request: int | None
    """The number of the one that it answers."""
    parent: Candidate | None = None
    rails: tuple[bool, ...] = ()
    """For each level above it, whether more candidates follow on that level."""


def nodes_of(run: Run, candidates: Sequence[Candidate], attempts: Sequence[Attempt]) -> list[Node]:
    """In the order in which they came."""
    history = History(run.task, run.device, run.plan, baselines=list(run.baselines))
    for attempt in attempts:
        history.add(attempt)
    last = {attempt.candidate.source: attempt.evaluation for attempt in attempts}
    history.forget_infra_errors()
    winners = [winner.entry.candidate.source for winner in run.winners.values()]
    earlier: dict[str | None, Candidate] = {}
    nodes = []
    for candidate in candidates:
        is_examined = any(each.evaluation.stage == "examine" for each in history.of(candidate))
        times = _times(history, candidate) if is_examined and run.baselines else ()
        reply = re.fullmatch(r"reply_(\d{1,9})", candidate.name) if run.plan.model else None
        node = Node(
            candidate=candidate,
            digest=candidate.digest,
            decisive=history.decisive(candidate) if is_examined else last.get(candidate.source),
            times=times,
            speedup=history.speedup_of(list(times)) if times else None,
            wins=winners.count(candidate.source),
            request=int(reply[1]) if reply and candidate.origin == "model" else None,
            parent=earlier.get(candidate.parent),
        )
        nodes.append(node)
        earlier[node.digest] = candidate
    return nodes


def _times(history: History, candidate: Candidate) -> tuple[float, ...]:
    """As `History.times`, which would ask for each workload anew whether an attempt stands."""
    timed = [a for a in history.of(candidate) if a.evaluation.timings and history.stands(a.entry)]
    workloads = range(len(history.task.workloads) if timed else 0)
    return tuple(min(history.time_of(attempt, n) for attempt in timed) for n in workloads)


def as_tree(nodes: Sequence[Node]) -> list[Node]:
    """Depth first."""
    children: dict[str | None, list[Node]] = defaultdict(list)
    for node in nodes:
        children[node.candidate.parent if node.parent else None].append(node)
    ordered, left = [], children[None][::-1]
    while left:
        ordered.append(node := left.pop())
        for position, child in enumerate(reversed(children[node.digest])):
            left.append(replace(child, rails=(*node.rails[: DEEPEST - 1], position > 0)))
    return ordered


def comparisons(run: Run, nodes: Sequence[Node]) -> list[Comparison]:
    """Each workload with its winner, or else with the fastest candidate so far."""
    found, winners = [], run.winners
    for position, workload in enumerate(run.task.workloads):
        if won := winners.get(position):
            found.append(Comparison(workload, won.lead.baseline, won.entry, won.lead))
        else:
            claim = min((node.times[position] for node in nodes if node.times), default=None)
            baseline = run.baselines[position] if run.baselines else None
            found.append(Comparison(workload, baseline, claim=claim))
    return found


def overall_time(run: Run, times: Sequence[float]) -> float:
    """The same mean as that of the speedups, so that the ratio of two is their speedup."""
    return overall_speedup(times, run.task.workloads)
