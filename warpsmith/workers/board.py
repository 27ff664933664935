"""Where the pools on a cluster post their claims. It needs no process and no common clock."""

import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

from pydantic import ValidationError

from warpsmith.workers.shares import Claim
from warpsmith.workers.shelf import Shelf

SILENCE_SECONDS = 15  # a pool posts every second, so after this its process is taken for dead
FIRST_SILENCE_SECONDS = 3  # of a claim that was never seen to change, and may be a leftover


@dataclass(frozen=True)
class _Sighting:
    claim: Claim
    since: float
    has_changed: bool


class Board:
    def __init__(self) -> None:
        self.name = secrets.token_hex(8)
        self._shelf = Shelf("claims")
        self._beats = count()
        self._seen: dict[str, _Sighting] = {}

    def read(self) -> dict[str, Claim]:
        """The claims of the others that live."""
        now, before, self._seen = time.monotonic(), self._seen, {}
        for name, text in self._shelf.everything().items():
            with suppress(ValidationError):  # another version's
                claim, last = Claim.model_validate_json(text), before.get(name)
                if not last or last.claim != claim:
                    self._seen[name] = _Sighting(claim, now, has_changed=bool(last))
                elif now < last.since + SILENCE_SECONDS:
                    self._seen[name] = last
                else:
                    self._shelf.remove(name)
        return {
            name: seen.claim
            for name, seen in self._seen.items()
            if name != self.name and (seen.has_changed or now < seen.since + FIRST_SILENCE_SECONDS)
        }

    def next_ticket(self) -> int:
        return 1 + max((seen.claim.ticket for seen in self._seen.values()), default=0)

    def post(self, claim: Claim) -> None:
        beating = claim.model_copy(update={"beat": next(self._beats)})
        self._shelf.put(self.name, beating.model_dump_json())

    def withdraw(self) -> None:
        self._shelf.remove(self.name)
