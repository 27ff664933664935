"""How many devices a pool may hold for now: all of an embedded Ray's, or a share of a cluster's."""

import time
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from warpsmith.workers.board import Board
from warpsmith.workers.census import Census
from warpsmith.workers.cluster import from_head
from warpsmith.workers.group import Group, Node
from warpsmith.workers.shares import Claim, shares

TURN_SECONDS = 300  # with more runs than devices; long against the 10 to 20 s that a start takes
OVERDUE_SECONDS = 30  # Ray places a worker on a free device much sooner


class Grant(NamedTuple):
    devices: int
    others_hold: int
    """So a device will come to this pool in its turn."""


class Tenure(Protocol):
    group: Group
    is_shared: bool

    def devices(self) -> dict[str, int]:
        """How many of the group's each live node has."""

    def grant(self, held: Sequence[str], wants: int, devices: int) -> Grant:
        """`held` has a node for each device."""

    def end(self) -> None: ...


class Sole:
    is_shared = False

    def __init__(self, node: Node) -> None:
        self.group = Group.embedded(node)
        self._devices = self.group.devices_on([node])

    def devices(self) -> dict[str, int]:
        return self._devices

    def grant(self, held: Sequence[str], wants: int, devices: int) -> Grant:
        return Grant(devices, 0)

    def end(self) -> None:
        pass


class Shared:
    is_shared = True

    def __init__(self, address: str, asked: str | None) -> None:
        self._address = address
        self._census = Census()
        owner = f"The Ray cluster at {address}"
        self.group = Group.on_a_cluster(asked, self._census.settled(), owner)
        self._board = Board()
        self._claim = Claim(group=self.group.name, type=self.group.type)
        self._turn_began = self._content_at = time.monotonic()

    def devices(self) -> dict[str, int]:
        return self.group.devices_on(from_head(self._address, self._census.nodes, may_restart=True))

    def grant(self, held: Sequence[str], wants: int, devices: int) -> Grant:
        return from_head(self._address, lambda: self._grant(held, wants, devices), may_restart=True)

    def end(self) -> None:
        from_head(self._address, self._board.withdraw)

    def _grant(self, held: Sequence[str], wants: int, devices: int) -> Grant:
        now, last = time.monotonic(), self._claim
        others = {n: each for n, each in self._board.read().items() if each.group == last.group}
        others_hold = sum(len(each.nodes) for each in others.values())
        if not held:
            self._turn_began = now
        if len(held) > len(last.nodes):
            self._content_at = now
        is_overdue = now > self._content_at + OVERDUE_SECONDS
        self._claim = Claim(
            group=last.group,
            type=last.type,
            nodes=tuple(held),
            wants=wants,
            ticket=(last.ticket or self._board.next_ticket()) if wants and not held else 0,
            in_turn=now < self._turn_began + TURN_SECONDS,
            room=(last.room or max(1, others_hold + len(held))) if is_overdue else None,
        )
        self._board.post(self._claim)
        share = shares({**others, self._board.name: self._claim}, devices)[self._board.name]
        if share <= len(held):
            self._content_at = now
        return Grant(share, others_hold)
