"""All that a model is shown."""

from collections.abc import Sequence

from warpsmith.agent.feedback import feedback_on
from warpsmith.agent.history import History
from warpsmith.agent.moves import leaders
from warpsmith.agent.precedents import Precedent
from warpsmith.agent.techniques import notes_for, strategies_for, traits_of
from warpsmith.storage.exchange import Messages, Move
from warpsmith.template import render

# What is shown at each brevity. Only the first has Inductor's code, the notes and the precedents.
DETAILED_WORKLOADS = (3, 1, 0)
LISTED_WORKLOADS = (24, 8, 3)
LISTED_CANDIDATES = (24, 8, 3)
SOURCE_CHARACTERS = (40_000, 16_000, 4000)
BRIEFEST = len(SOURCE_CHARACTERS) - 1


def brief(
    history: History, move: Move | None, precedents: Sequence[Precedent], brevity: int = 0
) -> Messages:
    """Without a move, it is for an outside agent, who chooses its own.

    What stays the same through a run comes first, so that a provider can cache it.
    """
    assert history.survey is not None
    shown = history.candidate(move.parent) if move else None
    shown = shown or next(iter(leaders(history)), None)
    task, traits = history.task, traits_of(history)
    values = {
        "history": history,
        "device": history.device,
        "source": task.context,
        "context": task.context.load(),
        "traits": traits,
        "move": move,
        "brevity": brevity,
    }
    request = render(
        "agent/prompts/request.md.jinja",
        **values,
        listed=history.by_weight[: LISTED_WORKLOADS[brevity]],
        detailed=history.by_weight[: DETAILED_WORKLOADS[brevity]],
        notes={} if brevity else notes_for(history),
        precedents=() if brevity else precedents,
        tried=[feedback_on(history, c) for c in history.candidates[-LISTED_CANDIDATES[brevity] :]],
        shown=shown and feedback_on(history, shown),
        strategies=strategies_for(history),
        limit=SOURCE_CHARACTERS[brevity],
    )
    rules = render("agent/prompts/rules.md.jinja", **values)
    return ({"role": "system", "content": rules}, {"role": "user", "content": request})


def as_text(messages: Messages) -> str:
    return "\n".join(message["content"] for message in messages)
