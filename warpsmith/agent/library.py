"""Proposes the library's kernels that behave like the reference, and the last release's winners."""

from collections.abc import Callable
from contextlib import nullcontext

from warpsmith.agent.history import History
from warpsmith.context.axes import Sizes
from warpsmith.context.context import Context
from warpsmith.context.source import ContextSource, normalized
from warpsmith.evaluators.answer import Unusable, answer_in_place
from warpsmith.evaluators.case import draw_case
from warpsmith.evaluators.evaluation import Entry, Failure
from warpsmith.evaluators.inputs import TYPICAL, secret_generator
from warpsmith.evaluators.sizes import elements, small_sizes
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import library_kernels, op_names, read_target
from warpsmith.storage.database import Database
from warpsmith.storage.queries import current_release

MATCHED_ELEMENTS = 1 << 24  # it runs on the CPU
_TELLING_FAMILIES = (TYPICAL, "tiny")  # the second tells one epsilon from another


def library_proposals(
    history: History, database: Database, note: Callable[[str], None] = lambda _: None
) -> list[Entry]:
    device = history.device
    ops = [op for op in op_names() if behaves_like(history.task.context, read_target(op))]
    if not ops and not history.exchanges:
        note("No kernel of the library behaves like this reference.")
    candidates = []
    for op in ops:
        for language, candidate in library_kernels(op).items():
            if language in device.languages:
                candidates.append(candidate)
            elif language == device.type:
                note(f"{candidate.name} needs nvcc; see `warpsmith doctor`.")
    if ops and not candidates and device.type == "cpu" and not history.exchanges:
        note(f"The library's kernels for {ops[0]} need a GPU.")
    # Earlier winners stand again, or a keyless run could replace what a model once found.
    release = current_release(database, history.task.context.name, device.kind)
    routes = release.routes if release and not history.is_in_bench else ()
    for earlier in (route.entry.candidate for route in routes if route.entry):
        # This run numbers its own replies from 1 again.
        name = f"earlier_{earlier.digest[:6]}" if earlier.origin == "model" else earlier.name
        candidates.append(Candidate(name=name, source=earlier.source, origin="release"))
    return [Entry(candidate=candidate) for candidate in candidates]


def behaves_like(target: ContextSource, op: ContextSource) -> bool:
    """Whether both give the same outputs on small inputs. The judge has the last word."""
    ours, theirs = target.load(), op.load()
    if _form(ours) != _form(theirs):
        return False
    renamed = target.reference.replace(f"def {target.function}(", f"def {op.function}(")
    if normalized(renamed) == normalized(op.reference):
        return True
    # The target's inputs suit the constants in its reference, but they may not shrink.
    is_small = elements(ours, _small(ours)) <= MATCHED_ELEMENTS
    return _agree(ours, theirs) if is_small else _agree(theirs, ours)


def _form(context: Context) -> list[tuple[int, bool]]:
    return [(len(x.axes), x.dtype.is_floating_point) for x in context.inputs.values()]


def _small(context: Context) -> Sizes:
    return small_sizes(context, context.cpu_workloads[0].sizes)


def _agree(drawn: Context, other: Context) -> bool:
    try:
        for family in _TELLING_FAMILIES:
            case = draw_case(drawn, _small(drawn), family, secret_generator("cpu"))
            outputs = answer_in_place(other, case.inputs, nullcontext()).tensors
            if [(y.shape, y.dtype) for y in outputs] != [(e.shape, e.dtype) for e in case.expected]:
                return False
            case.check(outputs)
    except (Unusable, Failure):
        return False
    return True
