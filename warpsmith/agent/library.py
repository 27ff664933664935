"""Proposes the library's kernels that behave like the reference, and the last release's winners."""

from collections.abc import Callable

import torch

from warpsmith.agent.history import History
from warpsmith.context.context import Context
from warpsmith.evaluators.answer import Unusable, as_tensors
from warpsmith.evaluators.case import draw_case
from warpsmith.evaluators.evaluation import Entry, Failure
from warpsmith.evaluators.inputs import TYPICAL, secret_generator
from warpsmith.evaluators.sizes import elements, small_sizes
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import library_kernels, op_names, read_target
from warpsmith.storage.database import Database
from warpsmith.storage.queries import current_release

MATCHED_ELEMENTS = 1 << 24  # with fixed axes nothing can shrink, and this runs on the CPU
_TELLING_FAMILIES = (TYPICAL, "tiny")  # the second tells one epsilon from another


def library_proposals(
    history: History, database: Database, note: Callable[[str], None] = lambda _: None
) -> list[Entry]:
    context, device = history.task.context.load(), history.device
    ops = [op for op in op_names() if behaves_like(context, read_target(op).load())]
    if not ops and not history.exchanges:
        note("No kernel of the library behaves like this reference.")
    candidates = []
    for op in ops:
        for language, candidate in library_kernels(op).items():
            if language in device.languages:
                candidates.append(candidate)
            elif language == device.type:
                note(f"{candidate.name} needs nvcc; see `warpsmith doctor`.")
    # Earlier winners stand again, or a keyless run could replace what a model once found.
    release = current_release(database, history.task.context.name, device.kind)
    routes = release.routes if release and not history.is_in_bench else ()
    for earlier in (route.entry.candidate for route in routes if route.entry):
        # This run numbers its own replies from 1 again.
        name = f"earlier_{earlier.digest[:6]}" if earlier.origin == "model" else earlier.name
        candidates.append(Candidate(name=name, source=earlier.source, origin="release"))
    return [Entry(candidate=candidate) for candidate in candidates]


def behaves_like(context: Context, op: Context) -> bool:
    """Whether both give the same outputs on small inputs. The judge has the last word."""

    def form(of: Context) -> list[tuple[int, bool]]:
        return [(len(x.axes), x.dtype.is_floating_point) for x in of.inputs.values()]

    if form(context) != form(op) or elements(context, small_sizes(context)) > MATCHED_ELEMENTS:
        return False
    try:
        for family in _TELLING_FAMILIES:
            case = draw_case(context, small_sizes(context), family, secret_generator("cpu"))
            with torch.no_grad():
                outputs = as_tensors(op.reference(*case.inputs))
            if [(y.shape, y.dtype) for y in outputs] != [(e.shape, e.dtype) for e in case.expected]:
                return False
            case.check(outputs)
    except (Unusable, Failure, RuntimeError, IndexError, ValueError):
        return False
    return True
