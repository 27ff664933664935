"""The winners that were rolled back or declined, which no search may offer again."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from warpsmith.agent.matching.adapter import kernel_in
from warpsmith.agent.syntax import essence
from warpsmith.context.axes import Sizes
from warpsmith.context.source import ContextSource
from warpsmith.evaluators.evaluation import Entry
from warpsmith.storage.approvals import Approval
from warpsmith.storage.records import Release

_kernel_in = lru_cache(maxsize=1024)(kernel_in)  # each ranking asks about every attempt


@dataclass(frozen=True)
class Bar:
    release: Release
    """The withdrawn one."""
    kernel: str
    entry: Entry | None = None
    """None for any configuration, and behind any adapter."""
    sizes: Sizes | None = None
    """None for any workload."""

    def covers(self, entry: Entry, workloads: Sequence[Sizes]) -> bool:
        return (
            _kernel_in(entry.candidate.source) == self.kernel
            and (self.entry is None or _are_same(self.entry, entry))
            and (self.sizes is None or self.sizes in workloads)
        )

    def explanation(self, name: str) -> str:
        number = self.release.number
        words = ["warpsmith", "rollback", self.release.context.name, "--to", str(number)]
        what = f"a configuration of {name}" if self.entry else name
        return (
            f"Skipped {what}, which was rolled back with release {number}. "
            f"`{shlex.join(words)}` restores that."
        )


@dataclass(frozen=True)
class Refusal:
    """Of that very file: what a model writes around a kernel of the library must not bar that."""

    approval: Approval

    def covers(self, entry: Entry, workloads: Sequence[Sizes]) -> bool:
        declined = (essence(each.source) for each in self.approval.candidates)
        return entry.candidate.origin != "user" and essence(entry.candidate.source) in declined

    def explanation(self, name: str) -> str:
        approval = self.approval
        return f"Skipped {name}, which {approval.decided_by} declined in approval {approval.id}."


def bars_on(target: ContextSource, releases: Sequence[Release]) -> list[Bar]:
    """`releases` are all those of its name on one kind of device, in order.

    What a withdrawn release had in common with the one before it was not rolled back. A later
    one that stands can hold a barred winner only because the user restored it.
    """
    bars: list[Bar] = []
    standing = [each for each in releases if not each.withdrawn]
    for release in (each for each in reversed(releases) if each.withdrawn):
        before = [each for each in standing if each.number < release.number][-1:]
        after = [each for each in standing if each.number > release.number]
        meanings = (release.context.fingerprint, target.fingerprint)
        trusted = [each for each in before + after if each.context.fingerprint in meanings]
        bars += _bars_of(release, [pair for each in trusted for pair in _entries(each)])
    return bars


def _bars_of(release: Release, trusted: Sequence[tuple[Entry, Sizes]]) -> Iterator[Bar]:
    kernels = {_kernel_in(entry.candidate.source) for entry, _ in trusted}
    for entry, sizes in _entries(release):
        kernel = _kernel_in(entry.candidate.source)
        places = [place for other, place in trusted if _are_same(entry, other)]
        if kernel not in kernels:
            yield Bar(release, kernel)
        elif sizes not in places:
            yield Bar(release, kernel, entry, sizes if places else None)


def _entries(release: Release) -> list[tuple[Entry, Sizes]]:
    return [(route.entry, route.workload.sizes) for route in release.routes if route.entry]


def _are_same(one: Entry, other: Entry) -> bool:
    sources = essence(one.candidate.source), essence(other.candidate.source)
    return one.config == other.config and sources[0] == sources[1]
