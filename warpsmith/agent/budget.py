"""When a search has spent enough, or has nothing more to gain."""

from warpsmith.agent.history import History
from warpsmith.storage.exchange import CHARACTERS_PER_TOKEN, Reply, Request, Usage, characters_in

NEAR = 1.05  # the floor is an estimate, and no better than this
GAIN = 1.02  # less is within the noise of a claimed time
ASSUMED_REPLY_TOKENS = 4000


def near_the_floor(history: History) -> str:
    if not any(map(history.times, history.candidates)) or not _is_at_floor(history):
        return ""
    assert history.survey is not None
    # Algebra can take operations away, so the model gets a look first.
    if any(study.demand.bound == "arithmetic" for study in history.survey.studies) and (
        history.pending or not history.usage.replies
    ):
        return ""
    return f"The best time on each workload is within {NEAR - 1:.0%} of the hardware's floor."


def width(history: History) -> int:
    """How many requests may be pending. Where nothing seems left to gain, one look is enough."""
    return 1 if _is_at_floor(history) else history.plan.parallel


def why_not_ask(history: History) -> str:
    plan = history.plan
    if not plan.model:
        return "The library has nothing more to try."
    if len(history.asked) >= plan.max_requests:
        return f"Its budget of requests, {plan.max_requests}, is spent."
    if (idle := _replies_without_gain(history)) >= plan.patience:
        return f"It reached a plateau: no gain of {GAIN - 1:.0%} in the last {idle} of the replies."
    return ""


def overdraft(history: History, request: Request) -> str:
    """Counts the pending requests and this one as if they had been answered."""
    plan, spent = history.plan, history.usage
    usual = spent.completion_tokens // spent.replies if spent.replies else ASSUMED_REPLY_TOKENS
    guesses = (
        Reply(
            model="",
            prompt_tokens=characters_in(each.messages) // CHARACTERS_PER_TOKEN,
            completion_tokens=plan.max_tokens or usual,
        )
        for each in (request, *(exchange.request for exchange in history.pending))
    )
    ahead = Usage.of(guesses, plan)
    if plan.max_total_tokens is not None and spent.tokens + ahead.tokens > plan.max_total_tokens:
        return (
            f"Another request, of about {ahead.tokens:,} tokens with its reply, "
            f"would pass its budget of {plan.max_total_tokens:,}."
        )
    if plan.max_cost is not None and (spent.cost or 0) + (ahead.cost or 0) > plan.max_cost:
        return f"Another request, at about ${ahead.cost:.2g}, would pass its ${plan.max_cost:g}."
    return ""


def _is_at_floor(history: History) -> bool:
    assert history.survey is not None
    for position, study in enumerate(history.survey.studies):
        leaders = [history.time_of(each, position) for each in history.ranking(position)[:1]]
        best = min([history.baselines[position].best, *leaders])
        if best > NEAR * max(study.demand.floor, study.demand.launch):
            return False
    return True


def _replies_without_gain(history: History) -> int:
    best = [baseline.best for baseline in history.baselines]
    record, idle = 1.0, 0
    for candidate in history.candidates:
        best = list(map(min, best, history.times(candidate) or best))
        if history.speedup_of(best) >= GAIN * record:
            record, idle = history.speedup_of(best), 0
        elif candidate.origin == "model":
            idle += 1
    return idle + len(history.repeats)
