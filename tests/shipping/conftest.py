from datetime import UTC, datetime

import pytest

from warpsmith.evaluators.evaluation import Baseline, Entry, Lead
from warpsmith.evaluators.machine import describe_device
from warpsmith.kernels.candidate import Candidate
from warpsmith.storage.records import Release, Winner


@pytest.fixture
def winner():
    def make(source="run = None", ranges=None, config=None, time=1.0):
        baseline = Baseline(floor=1, eager=4, compiled=2)
        lead = Lead(
            wall=1,
            baseline_wall=1,
            workload=0,
            baseline=baseline,
            time=time,
            lower_bound=1.5,
            evidence="clock",
            ranges=ranges or {},
        )
        candidate = Candidate(name="my kernel", source=source, origin="model")
        return Winner(entry=Entry(candidate=candidate, config=config or {}), lead=lead)

    return make


@pytest.fixture
def release():
    def make(context, routes, **device):
        return Release(
            number=1,
            run=1,
            created=datetime.now(UTC),
            context=context,
            device=describe_device("cpu").model_copy(update=device),
            routes=routes,
        )

    return make
