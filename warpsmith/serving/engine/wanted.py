"""Which releases an endpoint should have: those that are pinned, and otherwise the current ones."""

from collections.abc import Mapping

from warpsmith.context.source import ContextSource
from warpsmith.errors import BadInput, suggestion
from warpsmith.serving.engine.geometry import Geometry
from warpsmith.storage.database import Database
from warpsmith.storage.queries import find_release
from warpsmith.storage.records import Release
from warpsmith.storage.releases import standing_by_number

Releases = Mapping[str, Release]
"""By op."""


class Wanted:
    """Loading a release holds the GIL, which steps wait for. So each is loaded only once."""

    def __init__(
        self, database: Database, geometry: Geometry, contexts: Mapping[str, ContextSource]
    ) -> None:
        self._database, self._kind = database, geometry.device.kind
        self._pins = geometry.settings.pins
        self._contexts = contexts if geometry.settings.kernels == "releases" else {}
        self._loaded: dict[str, Release | None] = {}
        self._require_known_pins({context.name: context for context in contexts.values()})

    def releases(self) -> Releases:
        by_name, wanted = standing_by_number(self._database, self._kind), {}
        for op, context in self._contexts.items():
            standing = (n for n, stands in by_name.get(context.name, {}).items() if stands)
            number = self._pins.get(context.name, max(standing, default=0))
            if (release := self._loaded.get(op)) is None or release.number != number:
                release = self._loaded[op] = self._find(context.name, number)
            if release and release.context.fingerprint == context.fingerprint:
                wanted[op] = release
        return wanted

    def is_rolled_back(self, releases: Releases) -> bool:
        by_name = standing_by_number(self._database, self._kind)
        free = (pair for pair in numbers_of(releases) if pair[0] not in self._pins)
        return not all(by_name.get(name, {}).get(number) for name, number in free)

    def _find(self, name: str, number: int) -> Release | None:
        return find_release(self._database, name, self._kind, number) if number else None

    def _require_known_pins(self, known: Mapping[str, ContextSource]) -> None:
        for name, number in self._pins.items():
            if name not in known:
                hint = suggestion(name, known) or f" It uses {', '.join(known)}."
                raise BadInput(f"--pin names {name}, which this endpoint does not use.{hint}")
            release = self._find(name, number)
            if number and not (release and release.context.fingerprint == known[name].fingerprint):
                raise BadInput(
                    f"{name} has no release {number} for this model on this device. "
                    "`warpsmith releases` lists them."
                )


def numbers_of(releases: Releases) -> tuple[tuple[str, int], ...]:
    return tuple(sorted((release.context.name, release.number) for release in releases.values()))
