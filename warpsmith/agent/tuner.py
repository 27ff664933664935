"""Proposes the configurations that a correct candidate declares."""

from warpsmith.agent.history import History
from warpsmith.evaluators.evaluation import Entry


def untried_configurations(history: History) -> list[Entry]:
    entries = []
    for attempt in history.attempts:
        candidate, evaluation = attempt.candidate, attempt.evaluation
        if (
            evaluation.stage == "examine"
            and evaluation.timings
            and not history.failure_of(candidate)
        ):
            tried = [each.evaluation.config for each in history.of(candidate)]
            for config in evaluation.configs:
                if config not in tried:
                    tried.append(config)
                    entries.append(Entry(candidate=candidate, config=config))
    return entries
