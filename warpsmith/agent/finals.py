"""Which entry is measured against the baseline next, and what its lead is worth."""

from collections.abc import Iterator

from warpsmith.agent.history import History
from warpsmith.evaluators.evaluation import WINNING_MARGIN, Entry, Evaluation, Lead, Verdict

MAX_FINALS = 2  # of one candidate on one workload; more would only give luck more chances
DRIFT = 1.2  # two cards of one kind differ by much less


def finalist(history: History, workload: int) -> Entry | None:
    """The fastest claim that is yet to be confirmed, if it would be the best so far."""
    best = history.baselines[workload].best
    for holder in filter(None, (history.own.get(workload), history.winners.get(workload))):
        claims = [a for a in history.ranking(workload) if a.entry == holder.entry]
        best = min(best, holder.lead.time, *(a.evaluation.timings[workload].time for a in claims))
    for attempt in history.contenders(workload):
        finals = history.confirmations(attempt.candidate, workload)
        if (
            attempt.evaluation.timings[workload].time * WINNING_MARGIN < best
            and attempt.candidate.origin != "user"
            and len(finals) < MAX_FINALS
            and attempt.entry not in [final.entry for final in finals]
        ):
            return attempt.entry
    return None


def takes_over(history: History, lead: Lead) -> bool:
    holder = history.winners.get(lead.workload)
    return lead.wins and (holder is None or lead.speedup > holder.lead.speedup)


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
