"""The devices that a machine has, and which of them a job asks for."""

import re
from collections import Counter
from collections.abc import Sequence

from warpsmith.errors import NoDevice
from warpsmith.evaluators.device import DeviceType
from warpsmith.value import Value

UNKNOWN_GPU, UNKNOWN_CPU = "unknown GPU", "unknown CPU"


class Offer(Value, frozen=True):
    """The devices of one kind on one machine. A machine's CPU counts as one."""

    node: str
    """The machine's name."""
    type: DeviceType
    kind: str
    count: int
    versions: dict[str, str] = {}
    problem: str = ""
    """Why they cannot judge, such as a missing sandbox."""
    busy: int = 0
    """How many of them a run holds. Only a cluster knows."""


def fits(asked: str | None, device_type: str, kind: str) -> bool:
    """`asked` is cpu, cuda, or words of a kind: H100 is in `NVIDIA H100 PCIe`, and H10 is not."""
    return asked in (None, device_type) or set(_words(kind)) >= set(_words(asked or "") or [""])


def choose(asked: str | None, offers: Sequence[Offer], owner: str) -> Offer:
    """An offer of the kind that `asked` means. It has a problem only if all of that kind do.

    An exact name comes first, then a GPU, then the kind with the most devices. How busy they are
    plays no part, so that the same words give the same kind every night.
    """
    total: Counter[str] = Counter()
    usable: Counter[str] = Counter()
    for offer in offers:
        total[offer.kind] += offer.count
        usable[offer.kind] += 0 if offer.problem else offer.count

    def rank(offer: Offer) -> tuple[bool, bool, bool, int, str]:
        is_exact = _words(offer.kind) == _words(asked or "")
        return (
            not is_exact,
            offer.type != "cuda",
            bool(offer.problem),
            -usable[offer.kind],
            offer.kind,
        )

    if fitting := [offer for offer in offers if fits(asked, offer.type, offer.kind)]:
        return min(fitting, key=rank)
    has = ", ".join(f"{count} × {kind}" for kind, count in sorted(total.items()))
    if not has:
        raise NoDevice(f"{owner} has no device. Add a node that has CPUs.")
    raise NoDevice(
        f"No device is of the kind {asked!r}. {owner} has {has}. "
        "Ask for cpu, cuda or words of one of those names."
    )


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())
