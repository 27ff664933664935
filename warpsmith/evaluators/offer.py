"""The devices that a machine has, and which of them a job asks for."""

import re

from warpsmith.evaluators.device import DeviceType
from warpsmith.value import Value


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


def fits(asked: str | None, device_type: str, kind: str) -> bool:
    """`asked` is cpu, cuda, or words of a kind: H100 is in `NVIDIA H100 PCIe`, and H10 is not."""
    return asked in (None, device_type) or set(_words(kind)) >= set(_words(asked or "") or [""])


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())
