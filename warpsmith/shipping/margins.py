"""When one lead is better than another by more than noise."""

import math
from collections.abc import Sequence

from warpsmith.context.context import Workload
from warpsmith.evaluators.device import Device
from warpsmith.evaluators.evaluation import WINNING_MARGIN, Lead
from warpsmith.storage.routes import ratio

# A lead's own bound covers the noise within its process. This is for that between two processes.
MARGINS = {"cuda": 1.02, "cpu": 1.1}
WIDEST_DOUBT = 1.25  # or a kernel whose times are erratic could never be replaced
BASELINE_MARGIN = 1.25  # eager and compiled are timed once, and have no bound


def outpaces(
    challenger: Sequence[Lead],
    holder: Sequence[Lead],
    workloads: Sequence[Workload],
    device: Device,
) -> bool:
    """Over these workloads together, with one lead of each for each."""
    gains = (
        workload.weight * (math.log(ratio(ours, theirs)) - math.hypot(_noise(ours), _doubt(theirs)))
        for ours, theirs, workload in zip(challenger, holder, workloads, strict=True)
    )
    return sum(gains) / sum(each.weight for each in workloads) > math.log(MARGINS[device.type])


def surely_wins(lead: Lead, device: Device) -> bool:
    return lead.lower_bound > MARGINS[device.type]


def has_slipped(lead: Lead, before: Lead, device: Device) -> bool:
    return ratio(before, lead) > MARGINS[device.type]


def loses(lead: Lead) -> bool:
    """It takes a second measurement to believe this."""
    return lead.speedup * WINNING_MARGIN < 1


def surely_loses(lead: Lead, device: Device) -> bool:
    return lead.speedup * math.exp(_doubt(lead)) * MARGINS[device.type] < 1


def _noise(lead: Lead) -> float:
    return max(0, math.log(lead.speedup / lead.lower_bound)) if lead.lower_bound else math.inf


def _doubt(lead: Lead) -> float:
    return min(_noise(lead), math.log(WIDEST_DOUBT))
