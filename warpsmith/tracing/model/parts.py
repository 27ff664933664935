"""Merges what recurs, in layers and in scenarios, and writes each part as a context."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from warpsmith.context.capture import Capture, Occurrence, Part, Times
from warpsmith.context.constraints import Constraints
from warpsmith.context.context import Context, Workload
from warpsmith.context.source import context_from
from warpsmith.errors import BrokenContext
from warpsmith.evaluators.inputs import TYPICAL, draw_inputs, secret_generator
from warpsmith.tracing.draft import Draft
from warpsmith.tracing.model.sightings import Sighting
from warpsmith.tracing.pattern import Example, patterns_of

LEAST_SHARE = 0.01  # of some phase; below it, a search costs more than it can bring
MOST_WORKLOADS = 6  # each has its own baseline to compile
LONGEST_LABEL = 40


def capture_of(
    sightings: Sequence[Sighting], model: str, prefix: str, device_kind: str
) -> tuple[Capture, dict[str, str]]:
    """With the text of each part's file, by its name."""
    totals, parts, texts = _summed(sightings), [], {}
    left_out = [(each.example, each) for each in sightings if isinstance(each.example, str)]
    for label, draft, seen in _drafts(sightings):
        name, reason = f"{prefix}_{label}", f"Parts under {LEAST_SHARE:.0%} each"
        if any(time >= LEAST_SHARE * totals[phase] for phase, time in _summed(seen).items()):
            try:
                part, texts[name] = _part(name, draft, seen, model)
                parts.append(part)
                continue
            except BrokenContext as error:
                reason = str(error)
        left_out += [(reason, each) for each in seen]
    reasons = {why: _summed(each for its, each in left_out if its == why) for why, _ in left_out}
    capture = Capture(
        model=model,
        device_kind=device_kind,
        totals=totals,
        parts=tuple(sorted(parts, key=lambda part: -part.time_in(*totals))),
        left_out={why: times for why, times in reasons.items() if times},
    )
    return capture, texts


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _summed(sightings: Iterable[Sighting]) -> Times:
    times: Times = {}
    for each in sightings:
        if each.time:
            times[each.phase] = times.get(each.phase, 0) + each.time
    return times


def _drafts(sightings: Sequence[Sighting]) -> Iterator[tuple[str, Draft, list[Sighting]]]:
    """Releases follow names, so a label depends on the model's order and never on a time."""
    by_example = {id(each.example): each for each in sightings}
    examples = [each.example for each in sightings if isinstance(each.example, Example)]
    taken: Counter[str] = Counter()
    for pattern in patterns_of(examples):
        if seen := [by_example[id(each)] for each in pattern.examples if each.count]:
            words = "_".join(list(dict.fromkeys(each.label for each in seen))[:2])
            label = re.sub(r"[\W_]+", "_", words.lower())[:LONGEST_LABEL].strip("_")
            if (phases := {each.phase for each in seen}) in ({"prefill"}, {"decode"}):
                label += f"_{phases.pop()}"
            taken[label] += 1
            constant = pattern.examples[0].constant
            order = tuple(sorted(range(len(constant)), key=constant.__getitem__))
            yield label + f"_{taken[label]}" * (taken[label] > 1), Draft(pattern, order), seen


def _part(name: str, draft: Draft, seen: Sequence[Sighting], model: str) -> tuple[Part, str]:
    at: dict[tuple[tuple[str, int], ...], list[Sighting]] = {}
    for each in seen:
        assert isinstance(each.example, Example)
        at.setdefault(tuple(draft.sizes_of(each.example.program).items()), []).append(each)
    longest = sorted(at, key=lambda sizes: -sum(each.time for each in at[sizes]))
    for sizes in longest[MOST_WORKLOADS:]:
        nearest = min(longest[:MOST_WORKLOADS], key=lambda other: _distance(sizes, other))
        at[nearest] += at.pop(sizes)
    workloads = [
        Workload(dict(sizes), sum(s.example.count for s in some if isinstance(s.example, Example)))
        for sizes, some in sorted(at.items())
    ]
    modules = tuple(dict.fromkeys(re.sub(r"\b\d+\b", "*", each.path) for each in seen))
    about = f"Captured from {model}: {', '.join(filter(None, modules)) or 'its forward()'}."
    text = draft.text(name, about, workloads, Constraints(cuda_graph=True))
    _require_valid_indices(context_from(text, Path(f"{name}.py")).load())
    occurrences = (Occurrence(sizes=dict(sizes), times=_summed(at[sizes])) for sizes in sorted(at))
    return Part(
        name=name, digest=digest_of(text), modules=modules, occurrences=(*occurrences,)
    ), text


def _require_valid_indices(context: Context) -> None:
    """An index may obey a rule that its range does not express."""
    if all(each.dtype.is_floating_point for each in context.inputs.values()):
        return
    sizes = min((each.sizes for each in context.workloads), key=lambda s: math.prod(s.values()))
    generator = secret_generator("cpu")
    try:
        context.reference(*draw_inputs(context, sizes, TYPICAL, generator, 0))
    except (RuntimeError, IndexError, ValueError):
        raise BrokenContext("Code whose indices follow a rule that was not inferred") from None


def _distance(sizes: Iterable[tuple[str, int]], other: Iterable[tuple[str, int]]) -> float:
    return sum(abs(math.log(a / b)) for (_, a), (_, b) in zip(sizes, other, strict=True))
