"""Which route serves a workload, and how new routes join earlier ones."""

import math
from collections.abc import Iterable, Sequence

from warpsmith.context.axes import Sizes
from warpsmith.evaluators.evaluation import Entry, Lead
from warpsmith.storage.records import Release, Route

# Each costs its kernel a compile in `warmup()`, and a measurement after every upgrade.
MOST_EARLIER_ROUTES = 16


def routes_in(release: Release | None) -> list[Route]:
    """Each names its versions, so that it can be carried into another release."""
    if release is None:
        return []
    dated = {"versions": release.device.versions}
    return [route if route.versions else route.model_copy(update=dated) for route in release.routes]


def upgrade(before: dict[str, str], after: dict[str, str]) -> str:
    """In words. It may as well be a downgrade."""
    names = (name for name in {**after, **before} if before.get(name) != after.get(name))
    return " and ".join(
        f"{name} went from {before.get(name, 'unknown')} to {after.get(name, 'unknown')}"
        for name in names
    )


def ratio(ours: Lead, theirs: Lead) -> float:
    """How many times faster. Two leads may be of two devices, so their times are not compared."""
    if (ours.baseline.own is None) == (theirs.baseline.own is None):
        return ours.speedup / theirs.speedup
    return (ours.baseline.eager / ours.time) / (theirs.baseline.eager / theirs.time)


def is_same(one: Entry | None, other: Entry | None) -> bool:
    """Whatever the two are called."""
    if not (one and other):
        return one is other
    is_configured_alike = (one.config or {}) == (other.config or {})
    return is_configured_alike and one.candidate.source == other.candidate.source


def is_same_route(one: Route, other: Route) -> bool:
    """Without the times and ranges, which differ in every measuring."""
    is_same_place = (one.workload.sizes, one.runs) == (other.workload.sizes, other.runs)
    return is_same_place and is_same(one.entry, other.entry)


def are_same(some: Sequence[Route], others: Sequence[Route]) -> bool:
    return len(some) == len(others) and all(any(is_same_route(a, b) for b in others) for a in some)


def one_for_each(routes: Iterable[Route]) -> list[Route]:
    """For each workload. The user's kernel has a route behind a winner's, for other sizes."""
    first: dict[frozenset[tuple[str, int]], Route] = {}
    for route in routes:
        first.setdefault(frozenset(route.workload.sizes.items()), route)
    return list(first.values())


def ranges_of(route: Route) -> dict[str, tuple[int, int]]:
    only = {axis: (size, size) for axis, size in route.workload.sizes.items()}
    return (route.lead and route.lead.ranges) or only


def serving(routes: Iterable[Route], sizes: Sizes) -> Route | None:
    """As an exported file chooses: the first of the nearest whose ranges hold these sizes."""

    def distance(route: Route) -> float:
        return sum(abs(math.log(sizes[axis] / n)) for axis, n in route.workload.sizes.items())

    def covers(route: Route) -> bool:
        return all(low <= sizes[axis] <= high for axis, (low, high) in ranges_of(route).items())

    return min(filter(covers, routes), key=distance, default=None)


def joined(new: Sequence[Route], earlier: Sequence[Route], batch: str | None) -> list[Route]:
    """The newest come first. `batch` is the axis of batch invariance, if there is one."""
    return [*new, *(old for old in earlier if not any(_displaces(r, old, batch) for r in new))]


def bounded(routes: Sequence[Route], workloads: Sequence[Sizes]) -> list[Route]:
    """Of those that serve none of the workloads, PyTorch's go first, and then the oldest."""
    in_use = [route.workload.sizes for w in workloads if (route := serving(routes, w))]
    idle = [route for route in routes if route.workload.sizes not in in_use]
    dropped = sorted(idle, key=lambda route: not route.entry)[MOST_EARLIER_ROUTES:]
    return [route for route in routes if route not in dropped]


def _displaces(new: Route, old: Route, batch: str | None) -> bool:
    """Under invariance, also where a row could meet another kernel in another batch."""
    if old.workload.sizes == new.workload.sizes:
        return old.runs != "own" or new.runs != "winner" or bool(batch)  # it serves around a winner
    if not batch or is_same(old.entry, new.entry):
        return False
    ours, theirs = ranges_of(new), ranges_of(old)
    return all(
        low <= theirs[axis][1] and theirs[axis][0] <= high
        for axis, (low, high) in ours.items()
        if axis != batch
    )
