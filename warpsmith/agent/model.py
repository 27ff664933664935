"""Turns a move into a request, and the replies into proposals."""

import re
import secrets
from collections.abc import Sequence

from warpsmith.agent.brief import BRIEFEST, brief
from warpsmith.agent.history import History, Proposal
from warpsmith.agent.precedents import Precedent
from warpsmith.agent.reply import NoCode, code_in
from warpsmith.errors import ProviderFailed
from warpsmith.evaluators.evaluation import Entry, Evaluation, Verdict
from warpsmith.kernels.candidate import Candidate
from warpsmith.storage.exchange import Exchange, Move, Reply, Request, characters_in
from warpsmith.storage.records import Attempt

NAME_IN_KEY = 40  # some providers allow a `custom_id` only 64 letters, digits, - and _


def next_request(history: History, move: Move, precedents: Sequence[Precedent]) -> Exchange:
    models = (history.plan.model, history.plan.fallback_model)
    overflows = [
        (each.request, each.reply)
        for each in history.exchanges
        if each.reply and each.reply.overflow and each.reply.model in models
    ]
    brevity = min(BRIEFEST, max((request.brevity + 1 for request, _ in overflows), default=0))
    messages = brief(history, move, precedents, brevity)
    for request, reply in overflows:
        was_refused = reply.overflow == "refused" and request.brevity == BRIEFEST
        if was_refused and characters_in(request.messages) <= characters_in(messages):
            raise ProviderFailed(
                f"Even the shortest request is too long for {reply.model}: {reply.text}. "
                "Give the server a larger context window, or resume with another --model or a "
                "lower --max-tokens."
            )
    number = len(history.exchanges) + 1
    name = re.sub(r"\W", "_", history.task.context.name, flags=re.ASCII)[:NAME_IN_KEY]
    request = Request(
        key=f"{name}-{number}-{secrets.token_hex(6)}",
        number=number,
        round=1 + max((each.request.round for each in history.asked if each.reply), default=0),
        move=move,
        brevity=brevity,
        messages=messages,
    )
    return Exchange(request=request)


def proposals_in(history: History) -> list[Proposal]:
    return [_proposal(each.request, each.reply) for each in history.asked if each.reply]


def _proposal(request: Request, reply: Reply) -> Proposal:
    def candidate(source: str) -> Candidate:
        return Candidate(
            name=f"reply_{request.number}",
            source=source,
            origin="model",
            parent=request.move.parent,
            round=request.round,
        )

    try:
        return Entry(candidate=candidate(code_in(reply)))
    except NoCode as error:
        evaluation = Evaluation(stage="examine", verdict=Verdict.BUILD_ERROR, reason=str(error))
        # Quoted, or a draft in it could pass for the candidate that a later reply holds.
        text = "".join(f"> {line}\n" for line in reply.text.splitlines())
        return Attempt(candidate=candidate(text), evaluation=evaluation)
