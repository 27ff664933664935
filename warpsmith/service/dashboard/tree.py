"""A run's candidates with their verdicts, each under the one that it set out to improve."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from warpsmith.agent.history import History
from warpsmith.evaluators.evaluation import Baseline, Evaluation, Lead, overall_speedup
from warpsmith.kernels.candidate import Candidate
from warpsmith.service.dashboard.workloads import Comparison
from warpsmith.storage.records import Attempt, Run

DEEPEST = 6  # levels that are indented; a longer line of repairs would leave no room for names


class Measured(NamedTuple):
    """A candidate's best configuration on one workload."""

    time: float
    baseline: Baseline
    """The one measured in turns with it, if there is a lead. The machine may drift in a run."""
    lead: Lead | None
    """None while the time is the sandbox's claim."""

    @property
    def speedup(self) -> float:
        return self.baseline.best / self.time

    def as_own(self) -> "Measured":
        """The user's kernel took turns with PyTorch alone, and then joined the baseline."""
        return self._replace(baseline=self.baseline.model_copy(update={"own": self.time}))


@dataclass(frozen=True)
class Node:
    candidate: Candidate
    digest: str
    decisive: Evaluation | None
    """None until it is judged."""
    measured: tuple[Measured, ...]
    """One for each workload. Empty, unless it is correct and was timed."""
    speedup: float | None
    wins: int
    request: int | None
    """The number of the one that it answers."""
    parent: Candidate | None = None
    rails: tuple[bool, ...] = ()
    """For each level above it, whether more candidates follow on that level."""

    @property
    def is_claimed(self) -> bool:
        return any(each.lead is None for each in self.measured)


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
        measured = _measured(history, candidate) if is_examined else ()
        if measured and candidate.origin == "user" and run.plan.own:
            measured = tuple(each.as_own() for each in measured)
        reply = re.fullmatch(r"reply_(\d{1,9})", candidate.name) if run.plan.model else None
        node = Node(
            candidate=candidate,
            digest=candidate.digest,
            decisive=history.decisive(candidate) if is_examined else last.get(candidate.source),
            measured=measured,
            speedup=mean_over(run, [each.speedup for each in measured]) if measured else None,
            wins=winners.count(candidate.source),
            request=int(reply[1]) if reply and candidate.origin == "model" else None,
            parent=earlier.get(candidate.parent),
        )
        nodes.append(node)
        earlier[node.digest] = candidate
    return nodes


def _measured(history: History, candidate: Candidate) -> tuple[Measured, ...]:
    """A configuration that was measured again goes before any that only claims a time."""
    if candidate.origin == "user":  # a check makes no survey, so only its leads have baselines
        leads_of = {n: each.lead for n, each in sorted(history.measured(candidate).items())}
        if len(leads_of) == len(history.task.workloads):
            return tuple(Measured(lead.time, lead.baseline, lead) for lead in leads_of.values())
    timed = [a for a in history.of(candidate) if a.evaluation.timings and history.stands(a.entry)]
    was_confirmed = any(each.evaluation.leads for each in history.of(candidate))
    found = []
    for position, baseline in enumerate(history.baselines if timed else ()):
        leads = (history.lead_of(each, position) for each in timed if was_confirmed)
        if lead := min(filter(None, leads), key=lambda each: each.time, default=None):
            found.append(Measured(lead.time, lead.baseline, lead))
        else:
            claim = min(each.evaluation.timings[position].time for each in timed)
            found.append(Measured(claim, baseline, None))
    return tuple(found)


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
        measured = [node.measured[position] for node in nodes if node.measured]
        if won := winners.get(position):
            found.append(Comparison(workload, won.lead.baseline, won.entry, won.lead))
        elif best := min(measured, key=lambda each: each.time, default=None):
            is_checked = run.command == "check"
            found.append(
                Comparison(workload, best.baseline, claim=best.time, is_checked=is_checked)
            )
        else:
            found.append(Comparison(workload, run.baselines[position] if run.baselines else None))
    return found


def mean_over(run: Run, figures: Sequence[float]) -> float:
    """Times take the same mean as speedups, so that the ratio of two is their speedup."""
    return overall_speedup(figures, run.task.workloads)
