"""`warpsmith.apply`, and what it returns."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing

from torch import nn

from warpsmith.errors import BadInput
from warpsmith.shipping.swapping.forwards import Forwards
from warpsmith.shipping.swapping.part import Part
from warpsmith.storage.database import Database
from warpsmith.storage.queries import current_releases
from warpsmith.template import render


class Applied:
    """What was swapped, by the releases' names. It grows as calls and compiled graphs show more."""

    def __init__(self, parts: Sequence[Part], forwards: Forwards) -> None:
        self._parts = parts
        self._forwards = forwards

    @property
    def swapped(self) -> dict[str, tuple[str, ...]]:
        """The modules and functions where each release serves the calls within its ranges."""
        places: dict[str, tuple[str, ...]] = {}
        for part in self._parts if self._forwards.token else ():
            if part.places:
                places[part.name] = (*places.get(part.name, ()), *part.places)
        return places

    @property
    def left_out(self) -> dict[str, str]:
        """The reason for each of the other releases."""
        swapped = self.swapped
        unused = (part for part in self._parts if not (part.places or part.name in swapped))
        return {part.name: part.objection for part in unused}

    @property
    def kernel_calls(self) -> Counter[str]:
        """How many calls each release's kernels have answered, without replays of CUDA graphs."""
        calls: Counter[str] = Counter()
        for part in self._parts:
            if part.places:
                calls[part.name] += part.dispatcher.kernel_calls.total()
        return +calls

    def undo(self) -> None:
        """Restores the model, and makes its copies run their own code too."""
        self._forwards.undo()

    def __repr__(self) -> str:
        reasons: dict[str, list[str]] = {}
        for name, reason in self.left_out.items():
            reasons.setdefault(reason, []).append(name)
        swapped = {
            name: Counter(re.sub(r"\b\d+\b", "*", place) for place in places)
            for name, places in self.swapped.items()
        }
        return render(
            "shipping/swapping/report.txt.jinja",
            is_undone=not self._forwards.token,
            swapped=swapped,
            calls=self.kernel_calls,
            reasons=reasons,
        ).rstrip()


def apply_releases(model: nn.Module) -> Applied:
    if not isinstance(model, nn.Module):
        raise BadInput(
            f"apply() takes a torch.nn.Module, not a {type(model).__name__}. "
            "For a function, use warpsmith.optimize()."
        )
    with closing(Database()) as database:
        parts = [Part(release) for release in reversed(current_releases(database))]
    usable = []
    for part in parts:
        if not part.rules:
            part.objection = "It holds no kernel."
        elif any(each.mutated for each in part.inputs):
            part.objection = "It changes an input. Call it through `warpsmith export`."
        else:
            usable.append(part)
    return Applied(parts, Forwards(model, usable))
