"""Which entry is measured against the baseline next, and what its lead is worth."""

from collections.abc import Iterator

from warpsmith.agent.history import History
from warpsmith.evaluators.evaluation import WINNING_MARGIN, Entry, Evaluation, Lead, Verdict
from warpsmith.storage.records import Attempt, Winner

MAX_FINALS = 2  # of one candidate on one workload; more would only give luck more chances
DRIFT = 1.2  # two cards of one kind differ by much less


def finalists(history: History) -> dict[int, Entry]:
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


def takes_over(history: History, lead: Lead, holder: Winner | None) -> bool:
    is_best = lead.wins and (holder is None or lead.speedup > holder.lead.speedup)
    return is_best or history.is_invariant


def wins_under_the_bars(history: History) -> list[Winner]:
    """As if what was rolled back had never run, so a lead that lost to it counts again."""
    wins: list[Winner] = []
    holders: dict[int, Winner] = {}
    for attempt in history.attempts:
        entry = attempt.entry
        for lead in attempt.evaluation.leads if entry.candidate.origin != "user" else ():
            may_win = history.stands(entry) and not history.bar_on(entry, lead.workload)
            if may_win and takes_over(history, lead, holders.get(lead.workload)):
                holders[lead.workload] = Winner(entry=entry, lead=lead)
                wins.append(holders[lead.workload])
    return wins


def _best_overall(history: History) -> Entry | None:
    """Two kernels would give a row other bits, and so may PyTorch. So one serves, at any cost."""
    holder, positions = history.winners.get(0), range(len(history.task.workloads))

    def score(attempt: Attempt) -> float:
        speedup = history.speedup_of([history.time_of(attempt, n) for n in positions])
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
