"""Each group of one run, as an example of a program."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from warpsmith.context.capture import Phase
from warpsmith.tracing.draft import identifiers, layout_of
from warpsmith.tracing.model.groups import Group, Grouping
from warpsmith.tracing.model.outline import Outline
from warpsmith.tracing.model.scenario import Scenario
from warpsmith.tracing.pattern import Example
from warpsmith.tracing.program import Untraceable, program_of
from warpsmith.tracing.recorder import Call, Seen


@dataclass(frozen=True)
class Sighting:
    phase: Phase
    time: float
    """In all the calls that it stands for."""
    example: Example | str
    """Or why it cannot be one."""
    label: str = ""
    path: str = ""


def sightings_in(
    outline: Outline, times: Sequence[float], scenario: Scenario
) -> Iterator[Sighting]:
    """Their times add up to the whole."""
    last_read = {x: n for n, call in enumerate(outline.calls) for x in call.reads}
    last_read |= dict.fromkeys(outline.kept, len(outline.calls))
    grouped = 0.0
    for group in Grouping(outline).groups():
        example: Example | str
        try:
            example = _example(outline, group, last_read, scenario)
        except Untraceable as obstacle:
            example = f"Code that {obstacle}"
        grouped += (time := sum(times[group.start : group.end]))
        yield Sighting(scenario.phase, time * scenario.count, example, group.label, group.path)
    views = max(0.0, sum(times[:-1]) - grouped)
    yield Sighting(scenario.phase, views * scenario.count, "Views between the parts")
    yield Sighting(scenario.phase, times[-1] * scenario.count, "Kernels from outside PyTorch")


def _example(
    outline: Outline, group: Group, last_read: dict[Seen, int], scenario: Scenario
) -> Example:
    calls = outline.calls[group.start : group.end]
    made = dict.fromkeys(y for call in calls for y in call.makes)
    given = {x.memory for call in calls for x in call.reads if x not in made}
    outputs = [y for y in made if last_read.get(y, 0) >= group.end and y.memory not in given]
    program = program_of(_needed(calls, outputs), outputs)
    if not all(map(layout_of, program.inputs)):
        raise Untraceable("takes a tensor with strides that no layout describes")
    variables = outline.origins[group.start : group.end]
    names = []
    for x in program.inputs:
        weight = outline.weights.get(x.memory, "").removeprefix(f"{group.path}.")
        known = (each.variables[x] for each in variables if x in each.variables)
        names.append(".".join(weight.split(".")[-2:]) or next(known, "x"))
    constant = tuple(
        x.memory in outline.weights and n not in program.mutated
        for n, x in enumerate(program.inputs)
    )
    return Example(program, identifiers(names), constant, scenario.count, scenario.sizes)


def _needed(calls: Sequence[Call], outputs: Sequence[Seen]) -> list[Call]:
    wanted, needed = set(outputs), []
    for call in reversed(calls):
        if call.writes or call.obstacle or wanted.intersection(call.makes):
            wanted.update(call.reads)
            needed.append(call)
    return needed[::-1]
