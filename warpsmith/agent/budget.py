"""When a search has spent enough, or has nothing more to gain."""

from warpsmith.agent.history import History
from warpsmith.agent.techniques import ALGEBRA
from warpsmith.storage.exchange import CHARACTERS_PER_TOKEN, Reply, Request, Usage, characters_in

NEAR = 1.05  # the floor is an estimate, and no better than this
GAIN = 1.02  # less is within the noise of a claimed time
FAR_UNDER = 1.15  # no error in a measured rate explains this much, so operations were saved
ASSUMED_REPLY_TOKENS = 4000


def near_the_floor(history: History) -> str:
    timed = filter(history.times, history.candidates)
    if not any(map(history.has_kernel, timed)) or not is_at_floor(history):
        return ""
    # Algebra can take operations away, so the model gets a look first.
    looks = (each for each in history.asked if each.request.move.strategy == ALGEBRA)
    if is_bound_by_arithmetic(history) and not any(each.reply for each in looks):
        return ""
    return f"The best time on each workload is within {NEAR - 1:.0%} of the hardware's floor."


def is_bound_by_arithmetic(history: History) -> bool:
    assert history.survey is not None
    return any(study.demand.bound == "arithmetic" for study in history.survey.studies)


def is_at_floor(history: History) -> bool:
    assert history.survey is not None
    for position, study in enumerate(history.survey.studies):
        leaders = [history.time_of(each, position) for each in history.contenders(position)[:1]]
        best, demand = min([history.baselines[position].best, *leaders]), study.demand
        does_less = FAR_UNDER * best < demand.arithmetic
        if best > NEAR * max(demand.memory if does_less else demand.work, demand.launch):
            return False
    return True


def width(history: History) -> int:
    """How many requests may be pending. Where nothing seems left to gain, one look is enough."""
    plan = history.plan
    is_capped = plan.max_cost is not None or plan.max_total_tokens is not None
    # Until a reply shows how long they are, several could together pass the budget by far.
    is_blind = is_capped and not plan.max_tokens and not history.usage.replies
    return 1 if is_blind or is_at_floor(history) else plan.parallel


def why_not_ask(history: History) -> str:
    plan = history.plan
    if not plan.model:
        return "The library has nothing more to try."
    if len(history.asked) >= plan.max_requests:
        return f"Its budget of requests, {plan.max_requests}, is spent."
    if (idle := _replies_without_gain(history)) >= plan.patience:
        return (
            f"It reached a plateau: no gain of {GAIN - 1:.0%} in the last {idle} of the replies, "
            "which is its --patience."
        )
    return ""


def expected_usage(history: History, *further: Request) -> Usage:
    """Of the pending requests and any further ones, as if they had been answered."""
    lengths = (each.reply.completion_tokens for each in history.asked if each.reply)
    longest = max(lengths, default=ASSUMED_REPLY_TOKENS)
    guesses = (
        Reply(
            model="",
            prompt_tokens=characters_in(each.messages) // CHARACTERS_PER_TOKEN,
            completion_tokens=history.plan.max_tokens or longest,
        )
        for each in (*further, *(exchange.request for exchange in history.pending))
    )
    return Usage.of(guesses, history.plan)


def overdraft(history: History, request: Request) -> str:
    plan, spent, ahead = history.plan, history.usage, expected_usage(history, request)
    if plan.max_total_tokens is not None and spent.tokens + ahead.tokens > plan.max_total_tokens:
        return (
            f"Another request, of about {ahead.tokens:,} tokens with its reply, "
            f"would pass its budget of {plan.max_total_tokens:,}."
        )
    if plan.max_cost is not None and (spent.cost or 0) + (ahead.cost or 0) > plan.max_cost:
        return f"Another request, at about ${ahead.cost:.2g}, would pass its ${plan.max_cost:g}."
    return ""


def _replies_without_gain(history: History) -> int:
    """Over the best candidate before them, however slow. Until one is correct, none counts."""
    best: list[float] = []
    record, idle, round = 0.0, 0, 0
    for candidate in history.candidates:
        times = history.times(candidate)
        best = list(map(min, best or times, times or best))
        if best and history.speedup_of(best) >= GAIN * record:
            record, idle, round = history.speedup_of(best), 0, candidate.round
        elif candidate.origin == "model":
            idle += 1
    return idle + sum(each.round > round for each in history.repeats) if best else 0
