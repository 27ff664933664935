"""How the runs on a cluster divide the devices of one kind. Each works it out alike."""

from collections.abc import Mapping

from warpsmith.value import Value


class Claim(Value, frozen=True):
    """What one pool has and wants."""

    group: str
    """Pools compete if theirs is the same."""
    type: str
    nodes: tuple[str, ...] = ()
    """One for each device that it holds."""
    wants: int = 0
    ticket: int = 0
    """Its place in the queue of those that hold none."""
    in_turn: bool = True
    """Whether it got its first device so lately that it need not give up its last."""
    room: int | None = None
    """If its share has long failed to come: how many devices the pools held then. Other programs
    must have the rest."""
    beat: int = 0
    """Changes for as long as its process lives."""


def shares(claims: Mapping[str, Claim], devices: int) -> dict[str, int]:
    """One each in turn, up to what each wants. What nobody wants stays with whoever holds it."""
    left = min([devices, *(claim.room for claim in claims.values() if claim.room)])
    order = sorted(claims, key=lambda name: (*_precedence(claims[name]), name))
    given = dict.fromkeys(order, 0)
    wanted = {name: claim.wants for name, claim in claims.items()}
    held = {name: len(claim.nodes) for name, claim in claims.items()}
    for limits in (wanted, held):
        while left and (short := [name for name in order if given[name] < limits[name]][:left]):
            for name in short:
                given[name] += 1
            left -= len(short)
    return given


def _precedence(claim: Claim) -> tuple[int, int]:
    """An odd device stays where it is, since moving one costs the start of a worker."""
    if not claim.nodes:
        return 1, claim.ticket
    return 0 if claim.in_turn else 2, -len(claim.nodes)
