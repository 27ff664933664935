"""Picks the notes and the strategies that fit a task. Both are data, in prompts/."""

import re
import tomllib
from functools import cache
from importlib.resources import files

from warpsmith.agent.history import History
from warpsmith.value import Value

ALGEBRA = "algebra"  # a strategy that fits every task
FIRST_WITH_TMA = (9, 0)
# In the names of the ops that the eager reference runs.
_OP_TRAITS = {
    "reduction": re.compile(r"norm|softmax|mean|sum\b|max|min\b|var|std|loss|entropy|topk|sort"),
    "scan": re.compile(r"cum|scan"),
    "normalization": re.compile(r"norm|softmax"),
    "pooling": re.compile(r"pool"),
    "transposed": re.compile(r"conv_transpose"),
}


class Technique(Value, frozen=True):
    when: tuple[str, ...]
    """It fits a task that has each of these traits. `a|b` stands for either."""
    text: str


def notes_for(history: History) -> dict[str, str]:
    return _fitting("notes", history)


def strategies_for(history: History) -> dict[str, str]:
    """The most promising first."""
    return _fitting("strategies", history)


def traits_of(history: History) -> set[str]:
    assert history.survey is not None
    context, device = history.task.context.load(), history.device
    allowed = context.constraints.languages
    traits = {device.type.replace("cuda", "gpu")}
    traits |= {each for each in device.languages if allowed is None or each in allowed}
    if device.capability and device.capability >= FIRST_WITH_TMA:
        traits.add("tma")
    if any(each.dtype == "float32" for each in history.task.context.inputs):
        traits |= set() if context.constraints.precision else {"fp32"}
    for study in history.survey.studies:
        ops = {kernel.op for kernel in study.eager.kernels}
        traits |= {study.demand.bound, *study.demand.operations}
        traits |= {name for name, pattern in _OP_TRAITS.items() if any(map(pattern.search, ops))}
        traits |= {"chain"} if len(ops) > 1 else set()
        traits |= set() if study.demand.operations else {"streaming"}
    return traits


def _fitting(kind: str, history: History) -> dict[str, str]:
    traits = traits_of(history)
    return {
        name: technique.text.strip()
        for name, technique in read_techniques(kind).items()
        if all(traits.intersection(either.split("|")) for either in technique.when)
    }


@cache
def read_techniques(kind: str) -> dict[str, Technique]:
    text = (files("warpsmith.agent") / "prompts" / f"{kind}.toml").read_text(encoding="utf-8")
    return {name: Technique(**fields) for name, fields in tomllib.loads(text).items()}
