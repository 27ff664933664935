"""One workload's times side by side, whether a release or a run measured them."""

from collections.abc import Sequence
from dataclasses import dataclass

from warpsmith.context.context import Workload
from warpsmith.evaluators.evaluation import Baseline, Entry, Lead
from warpsmith.storage.records import Route
from warpsmith.storage.routes import one_for_each


@dataclass(frozen=True)
class Comparison:
    workload: Workload
    baseline: Baseline | None
    entry: Entry | None = None
    lead: Lead | None = None
    """Of a winner."""
    claim: float | None = None
    """The time of a candidate that has not won."""
    is_checked: bool = False
    """Whether that is the file of a `check`, which cannot win."""
    route: Route | None = None

    @classmethod
    def of(cls, route: Route) -> "Comparison":
        lead = route.lead if route.runs == "winner" else None
        baseline = route.lead.baseline if route.lead else route.baseline
        if baseline and route.lead and route.runs == "own":
            baseline = baseline.model_copy(update={"own": route.lead.time})
        return cls(route.workload, baseline, route.entry, lead, route=route)

    @property
    def times(self) -> dict[str, float]:
        """By the series that draws each."""
        known = (
            self.baseline.model_dump(include={"eager", "compiled", "own"}) if self.baseline else {}
        )
        known |= {"winner": self.lead.time} if self.lead else {"claim": self.claim}
        return {series: time for series, time in known.items() if time is not None}

    @property
    def best_baseline(self) -> str:
        return min(("eager", "compiled", "own"), key=lambda s: self.times.get(s, float("inf")))

    @property
    def time(self) -> float | None:
        """Of what would run."""
        return self.lead.time if self.lead else self.baseline.best if self.baseline else None

    @property
    def over_eager(self) -> float:
        """A route without times runs eager."""
        return self.baseline.eager / self.time if self.baseline and self.time else 1.0

    @property
    def of_floor(self) -> float | None:
        floor = self.baseline.floor if self.baseline else 0
        return floor / self.time if floor and self.time else None


def rows_of(routes: Sequence[Route]) -> list[Comparison]:
    return list(map(Comparison.of, one_for_each(routes)))
