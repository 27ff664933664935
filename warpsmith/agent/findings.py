"""What one measurement says of a released route."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from warpsmith.context.context import label
from warpsmith.evaluators.evaluation import Baseline, Evaluation, Lead
from warpsmith.shipping.margins import BASELINE_MARGIN, loses
from warpsmith.storage.records import Outcome, Recheck, Route
from warpsmith.storage.routes import ranges_of

OPINIONS = 2  # a loss may be noise, and a timeout or a crash may be the machine's doing
LONGEST_REASON = 300  # characters of a verdict's first line
_MILDEST_FIRST = ("holds", "narrows", "fails")


@dataclass(frozen=True)
class Findings:
    run: int
    versions: dict[str, str]
    may_lose: bool
    """Under batch invariance a kernel serves at any cost."""

    def of_failure(self, route: Route, failure: Evaluation) -> Recheck:
        reason = failure.reason.partition("\n")[0][:LONGEST_REASON].rstrip(".:")
        return self._found(route, "fails", f"has the verdict {failure.verdict.value}: {reason}")

    def of_lead(self, route: Route, lead: Lead) -> Recheck:
        """Ranges differ a little in every measuring, so only an upgrade is a reason to cut them."""
        if loses(lead) and not self.may_lose:
            return self._found(route, "fails", f"is at {lead.speedup:.2f}× the baseline", lead)
        if self.is_stale(route) or route.fault:
            for axis, (low, high) in ranges_of(route).items():
                least, most = lead.ranges.get(axis, (low, high))
                if least > low or most < high:
                    what = f"no longer holds for all {axis} from {low} to {high}"
                    return self._found(route, "narrows", what, lead)
        return self._found(route, "holds", lead=lead)

    def of_pytorch(self, route: Route, baseline: Baseline) -> Recheck:
        times = {"eager": baseline.eager, "compiled": baseline.compiled or math.inf}
        if times[route.runs] <= BASELINE_MARGIN * min(times.values()):
            return self._found(route, "holds")
        return self._found(route, "fails", "is no longer the faster of eager and compiled")

    def is_stale(self, route: Route) -> bool:
        return route.verified_under != self.versions

    def _found(
        self, route: Route, outcome: Outcome, what: str = "", lead: Lead | None = None
    ) -> Recheck:
        name = route.entry.candidate.name if route.entry else route.runs
        reason = what and f"At {label(route.workload.sizes)}, {name} {what}."
        return Recheck(
            run=self.run, versions=self.versions, outcome=outcome, reason=reason, lead=lead
        )


def conclusion(found: Sequence[Recheck]) -> Recheck | None:
    """One good measurement clears a route. None while it takes another."""
    mildest = min(reversed(found), key=lambda one: _MILDEST_FIRST.index(one.outcome), default=None)
    return mildest if mildest and (mildest.outcome == "holds" or len(found) >= OPINIONS) else None
