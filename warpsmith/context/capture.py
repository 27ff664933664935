"""Where a model's time went, in microseconds, and which context file stands for each part."""

from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from warpsmith.errors import BadInput
from warpsmith.value import Value

MANIFEST = "capture.json"

Phase = Literal["prefill", "decode", "forward"]
Times = dict[Phase, float]


class Occurrence(Value, frozen=True):
    """The eager model's time in the calls that one workload stands for."""

    sizes: dict[str, int]
    times: Times


class Part(Value, frozen=True):
    name: str
    """Of its context, and with `.py`, of its file."""
    digest: str
    """Of the file as it was written."""
    modules: tuple[str, ...]
    """Their paths, with a star for each number."""
    occurrences: tuple[Occurrence, ...]

    def time_in(self, *phases: Phase) -> float:
        return sum(each.times.get(phase, 0) for each in self.occurrences for phase in phases)


class Capture(Value, frozen=True):
    format: Literal[1] = 1
    model: str
    device_kind: str
    totals: Times
    parts: tuple[Part, ...]
    """The one that takes longest is first."""
    left_out: dict[str, Times]
    """The time that has no context, by the reason."""

    def share_of(self, part: Part, phase: Phase) -> float:
        return part.time_in(phase) / self.totals[phase]

    def coverage(self, phase: Phase) -> float:
        return sum(self.share_of(part, phase) for part in self.parts)


def read_capture(folder: Path) -> Capture:
    path = folder / MANIFEST
    cure = "Run `warpsmith capture` again, into an empty folder."
    try:
        return Capture.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError) as error:
        raise BadInput(f"Cannot read {path}: {error}. {cure}") from None
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or "its text"
        raise BadInput(f"{path} is damaged, in {field}: {first['msg']}. {cure}") from None
