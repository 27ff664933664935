"""Which entry is measured against the baseline next, and what its lead is worth."""

import copy
from collections.abc import Iterator, Mapping, Sequence

from warpsmith.agent.history import History
from warpsmith.evaluators.evaluation import (
    WINNING_MARGIN,
    Entry,
    Evaluation,
    Lead,
    Verdict,
    overall_speedup,
)
from warpsmith.shipping.evidence import lead_at
from warpsmith.shipping.margins import has_slipped, loses, outpaces
from warpsmith.storage.records import Attempt, Route, Winner
from warpsmith.storage.routes import is_same

MAX_FINALS = 2  # of one candidate on one workload; more would only give luck more chances
DRIFT = 1.2  # two cards of one kind differ by much less


def finalists(history: History) -> dict[int, Entry]:
    """The incumbents go first, and then what needs no approval, which may be released at once."""
    positions = range(len(history.task.workloads))
    if unmeasured := {n: entry for n in positions if (entry := _unmeasured_incumbent(history, n))}:
        first = next(iter(unmeasured.values()))
        return dict.fromkeys(positions, first) if history.is_invariant else unmeasured
    return _challengers(without_new_code(history)) or _challengers(history)


def without_new_code(history: History) -> History:
    """As if that had never run."""
    if not history.new_code:
        return history
    view = copy.copy(history)
    view.allows_new_code = False
    view.wins = wins_under_the_bars(view)
    return view


def _unmeasured_incumbent(history: History, workload: int) -> Entry | None:
    for route in history.incumbents(workload):
        if route.entry and (attempts := history.of(route.entry.candidate)):
            entry = Entry(candidate=attempts[0].candidate, config=route.entry.config or {})
            finals = [final.entry for final in history.confirmations(entry.candidate, workload)]
            is_timed = history.examination(entry.candidate).timings and history.stands(entry)
            chances = MAX_FINALS if _may_be_unlucky(history, route, workload) else 1
            if is_timed and finals.count(entry) < chances and entry.candidate.origin != "user":
                return entry
    return None


def _may_be_unlucky(history: History, route: Route, workload: int) -> bool:
    """It is about to be replaced, on a measurement that is worse than its earlier one."""
    winner, lead = history.winners.get(workload), lead_at(route, history.attempts, workload)
    if not (winner and lead and route.lead) or is_same(winner.entry, route.entry):
        return False
    return has_slipped(lead, route.lead, history.device)


def _challengers(history: History) -> dict[int, Entry]:
    positions = range(len(history.task.workloads))
    if history.is_invariant:
        entry = _best_overall(history)
        return dict.fromkeys(positions, entry) if entry else {}
    return {n: entry for n in positions if (entry := finalist(history, n))}


def finalist(history: History, workload: int) -> Entry | None:
    """The fastest claim that is yet to be confirmed, if it would be the best so far."""
    best = history.baselines[workload].best
    for holder in filter(None, (history.own.get(workload), history.winners.get(workload))):
        claims = [a for a in history.ranking(workload) if a.entry == holder.entry]
        best = min(best, holder.lead.time, *(a.evaluation.timings[workload].time for a in claims))
    for attempt in history.contenders(workload):
        finals = history.confirmations(attempt.candidate, workload)
        finals = [final for final in finals if not history.bar_on(final.entry, workload)]
        if (
            attempt.evaluation.timings[workload].time * WINNING_MARGIN < best
            and attempt.candidate.origin != "user"
            and len(finals) < MAX_FINALS
            and attempt.entry not in [final.entry for final in finals]
        ):
            return attempt.entry
    return None


def wins_in(history: History, attempt: Attempt, holders: Mapping[int, Winner]) -> list[Lead]:
    """Those of its leads that take a workload over. Under invariance, all of them or none."""
    leads = [
        each for each in attempt.evaluation.leads if history.may_win(attempt.entry, each.workload)
    ]
    groups = [leads] if leads and history.is_invariant else [[each] for each in leads if each.wins]
    return [
        lead
        for group in groups
        if _takes_over(history, attempt.entry, group, holders)
        for lead in group
    ]


def _takes_over(
    history: History, entry: Entry, leads: Sequence[Lead], holders: Mapping[int, Winner]
) -> bool:
    """To be the best is enough, except against what is released, or will be without approval."""
    workloads = [history.task.workloads[lead.workload] for lead in leads]
    incumbents = [route for lead in leads for route in history.incumbents(lead.workload)]
    rivals = [
        [lead_at(route, history.attempts, lead.workload) for lead in leads]
        for route in incumbents
        if route.entry and history.of(route.entry.candidate) and history.stands(route.entry)
    ]
    if held := [holders[lead.workload] for lead in leads if lead.workload in holders]:
        ratios = [ours.speedup / w.lead.speedup for ours, w in zip(leads, held, strict=True)]
        if overall_speedup(ratios, workloads) <= 1:
            return False
        is_new = [each.candidate.source in history.new_code for each in (entry, held[0].entry)]
        if is_new == [True, False]:
            rivals.append([winner.lead for winner in held])
    if any(is_same(route.entry, entry) for route in incumbents):
        return True
    measured = (list(filter(None, rival)) for rival in rivals if all(rival))
    return all(
        outpaces(leads, rival, workloads, history.device)
        for rival in measured
        if history.is_invariant or not loses(rival[0])
    )


def wins_under_the_bars(history: History) -> list[Winner]:
    """As if what may not win had never run, so a lead that lost to it counts again."""
    wins: list[Winner] = []
    holders: dict[int, Winner] = {}
    for attempt in history.attempts:
        if attempt.evaluation.leads and attempt.candidate.origin != "user":
            for lead in wins_in(history, attempt, holders) if history.stands(attempt.entry) else ():
                holders[lead.workload] = Winner(entry=attempt.entry, lead=lead)
                wins.append(holders[lead.workload])
    return wins


def _best_overall(history: History) -> Entry | None:
    """Two kernels would give a row other bits, and so may PyTorch. So one serves, at any cost."""
    holder, positions = history.winners.get(0), range(len(history.task.workloads))

    def score(attempt: Attempt) -> float:
        speedups = [history.speedup_at(attempt, n) for n in positions]
        speedup = overall_speedup(speedups, history.task.workloads)
        return speedup * (WINNING_MARGIN if holder and holder.entry == attempt.entry else 1)

    for attempt in sorted(history.contenders(0), key=score, reverse=True):
        if holder and holder.entry == attempt.entry:
            return None
        finals = [each.entry for each in history.confirmations(attempt.candidate, 0)]
        if finals.count(attempt.entry) < MAX_FINALS:
            return attempt.entry
    return None


def against_the_survey(history: History, evaluation: Evaluation) -> Evaluation:
    """The baseline is built anew in each process. A lead over a lesser one would be false."""
    for lead in evaluation.leads if history.survey else ():  # a check makes none
        known = history.baselines[lead.workload]
        if known.compiled and known.compiled < known.eager and not lead.baseline.compiled:
            reason = f"The baseline is not the one that this run began with. {lead.baseline.note}"
            changes = {"verdict": Verdict.INFRA_ERROR, "reason": reason, "leads": ()}
            return evaluation.model_copy(update=changes)
    return evaluation


def doubts(history: History, evaluation: Evaluation) -> Iterator[str]:
    """A shared CPU's times drift too much for this to say anything."""
    for lead in evaluation.leads if history.device.type == "cuda" else ():
        then, now = history.baselines[lead.workload].best, lead.baseline.best
        if now > DRIFT * then:
            yield (
                f"The baseline takes {now:,.1f} µs now, and took {then:,.1f} µs at first. "
                "Check this speedup with another run."
            )
