"""Proposes the kernels that behave like the reference: the library's, and earlier winners."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import islice

from warpsmith.agent.history import History
from warpsmith.agent.matching.adapter import HEADING, Adapter, kernel_in
from warpsmith.agent.matching.matcher import Matcher
from warpsmith.context.source import ContextSource
from warpsmith.evaluators.evaluation import Entry
from warpsmith.kernels.candidate import Candidate, Origin
from warpsmith.kernels.catalog import library_kernels, op_names, read_target
from warpsmith.storage.database import Database
from warpsmith.storage.queries import current_releases
from warpsmith.storage.records import Release

MOST_BORROWED = 4  # winners of other contexts; each is judged and tuned, which takes a while

Note = Callable[[str], None]


def library_proposals(
    history: History, database: Database, note: Note = lambda _: None
) -> list[Entry]:
    target, device = history.task.context, history.device
    releases = [] if history.is_in_bench else current_releases(database)
    ours = [r for r in releases if (r.context.name, r.device.kind) == (target.name, device.kind)]
    matcher = Matcher(target)
    library = _from_library(history, matcher, note)
    # Earlier winners stand again, or a keyless run could replace what a model once found.
    earlier = [again(route.entry.candidate) for r in ours for route in r.routes if route.entry]
    may_win = partial(_may_win, history, note)
    waiting = [again(route.entry.candidate, "model") for route in history.waiting if route.entry]
    candidates = list(filter(may_win, [*library, *earlier, *waiting]))
    if not _is_built_in(target):  # whose figures must not depend on what else was optimized
        # Where the reference has changed, a winner may need an adapter or another epsilon.
        is_unchanged = any(r.context.fingerprint == target.fingerprint for r in ours)
        known = {kernel_in(each.source) for each in library + earlier * is_unchanged}
        nearby = [release for release in releases if release.device.type == device.type]
        found = _from_releases(nearby, history, matcher, known)
        borrowed = (each for each in found if may_win(each[0]))
        for candidate, adapter in islice(borrowed, MOST_BORROWED):
            if all(candidate.source != each.source for each in candidates):
                note(f"Trying {candidate.name}, a winner of {adapter.description}.")
                candidates.append(candidate)
    return [Entry(candidate=candidate) for candidate in candidates]


def _may_win(history: History, note: Note, candidate: Candidate) -> bool:
    """One that is barred in every configuration is not worth the judge's time."""
    bar = history.bar_on(Entry(candidate=candidate))
    if bar and not history.of(candidate):  # the trials tell of those that they have timed
        note(bar.explanation(candidate.name))
    return not bar


def _from_library(history: History, matcher: Matcher, note: Note) -> list[Candidate]:
    device, candidates = history.device, []
    adapters = [each for op in _ops() if (each := matcher.adapter_for(op, is_library=True))]
    if not adapters and not history.exchanges:
        note("No kernel of the library behaves like this reference.")
    for adapter in adapters:
        if not _is_built_in(history.task.context):
            note(f"The reference behaves like the library's {adapter.description}.")
        for language, candidate in library_kernels(adapter.origin.name).items():
            if language in device.languages and (source := adapter.around(candidate.source)):
                candidates.append(candidate.model_copy(update={"source": source}))
            elif language == device.type and language not in device.languages:
                note(f"{candidate.name} needs nvcc; see `warpsmith doctor`.")
    if adapters and not candidates and device.type == "cpu" and not history.exchanges:
        note(f"The library's kernels for {adapters[0].origin.name} need a GPU.")
    return candidates


def _from_releases(
    releases: Sequence[Release], history: History, matcher: Matcher, known: set[str]
) -> Iterator[tuple[Candidate, Adapter]]:
    """Each kernel once, and none that is `known`."""
    wins = [
        (release, route.entry.candidate, route.lead.speedup)
        for release in releases
        for route in release.routes
        if route.runs == "winner" and route.entry and route.lead
        if _stands_alone(release.context, route.entry.candidate, history.task.context)
    ]
    # Where a kernel has won twice, the one without an adapter must come first.
    kind = history.device.kind
    wins.sort(key=lambda win: (win[0].device.kind != kind, HEADING in win[1].source, -win[2]))
    adapters: dict[str, Adapter | None] = {}
    for release, winner, _ in wins:
        origin = release.context
        if origin.fingerprint not in adapters:
            adapters[origin.fingerprint] = matcher.adapter_for(origin)
        adapter = adapters[origin.fingerprint]
        if not adapter or (kernel := kernel_in(winner.source)) in known:
            continue
        if source := adapter.around(winner.source):
            known.add(kernel)
            name = f"earlier_{winner.digest[:6]}"
            parent = None if source == winner.source else winner.digest
            yield Candidate(name=name, source=source, origin="release", parent=parent), adapter


def _stands_alone(origin: ContextSource, winner: Candidate, target: ContextSource) -> bool:
    """A `ModelNew` is constructed from its own problem, which also supplies the scalars."""
    problem = origin.problem
    needs_problem = problem and (problem.scalars or "ModelNew" in winner.source)
    return not needs_problem or problem == target.problem


@cache
def _ops() -> list[ContextSource]:
    return [read_target(op) for op in op_names()]


def _is_built_in(context: ContextSource) -> bool:
    return any(context.text == op.text and context.name.startswith(op.name) for op in _ops())


def again(winner: Candidate, origin: Origin = "release") -> Candidate:
    # This run numbers its own replies from 1 again.
    name = f"earlier_{winner.digest[:6]}" if winner.origin == "model" else winner.name
    return Candidate(name=name, source=winner.source, origin=origin)
