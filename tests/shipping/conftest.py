from datetime import UTC, datetime

import pytest

from warpsmith.context.source import ContextSource
from warpsmith.evaluators.evaluation import Baseline, Entry, Evaluation, Lead, Task, Verdict
from warpsmith.evaluators.machine import describe_device
from warpsmith.evaluators.ranges import only
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import read_target
from warpsmith.storage.journal import Journal, add_run
from warpsmith.storage.plan import Plan
from warpsmith.storage.records import Attempt, Release, Route, Winner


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


@pytest.fixture
def routes(winner):
    """One kernel as the winner of each of a context's workloads."""

    def make(context, source, ranges=None, origin="model"):
        found = []
        for workload in context.load().workloads:
            won = winner(source, ranges or only(workload.sizes))
            entry = Entry(candidate=won.entry.candidate.model_copy(update={"origin": origin}))
            found.append(Route(workload=workload, runs="winner", entry=entry, lead=won.lead))
        return found

    return make


@pytest.fixture
def problem_file(tmp_path):
    def write(forward, layers="self.unused = 0", inputs="[torch.rand(8, 64)]", parameters="x"):
        path = tmp_path / "7_My problem.py"
        path.write_text(
            "import torch\nfrom torch import nn\n"
            "class Model(nn.Module):\n"
            f"    def __init__(self, scale):\n        super().__init__()\n        {layers}\n"
            f'    def forward(self, {parameters}):\n        """Forward pass."""\n'
            f"        return {forward}\n"
            f"def get_inputs():\n    return {inputs}\n"
            "def get_init_inputs():\n    return [2.0]\n"
        )
        return path

    return write


@pytest.fixture
def publish(database, routes):
    """Records a run whose kernel won. Without a source, its release withdraws the kernels."""

    def record(
        path,
        source="run = None",
        origin="model",
        model=None,
        reason="It is right",
        ranges=None,
        on="cpu",
    ):
        context = path if isinstance(path, ContextSource) else read_target(path)
        task, device = Task.of(context, on, 10), describe_device(on)
        journal = Journal(database, add_run(database, "optimize", task, device, Plan(model=model)))
        found = [Route(workload=workload, runs="eager") for workload in task.workloads]
        if source:
            found = routes(context, source, ranges, origin)
            evaluation = Evaluation(
                stage="confirm",
                verdict=Verdict.CORRECT,
                reason=reason,
                error=0.25,
                leads=[route.lead for route in found],
            )
            journal.add_attempt(Attempt(candidate=found[0].entry.candidate, evaluation=evaluation))
        journal.add_release(found)
        journal.end("finished")

    return record
