"""Histories with made-up times, for the parts of the search that only read one."""

import pytest

from tests.agent.nights import Nights
from warpsmith import Workload
from warpsmith.agent.history import History
from warpsmith.agent.model import next_request
from warpsmith.agent.moves import next_move
from warpsmith.evaluators.device import Device
from warpsmith.evaluators.evaluation import Baseline, Evaluation, Task, Timing
from warpsmith.evaluators.profile import Kernel, Profile
from warpsmith.evaluators.survey import Demand, Output, Rates, Study, Survey
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import read_target
from warpsmith.storage.exchange import Reply
from warpsmith.storage.plan import Plan
from warpsmith.storage.records import Attempt

GPU = Device(
    type="cuda",
    kind="Some GPU",
    identity="one",
    architecture="sm_90",
    processors=100,
    memory_bytes=1 << 36,
    cache_bytes=1 << 25,
    shared_bytes=227 << 10,
    languages=("triton", "cuda"),
    versions={"torch": "2.11", "triton": "3.6.0"},
)


class Story(History):
    """Its baseline takes 100 microseconds, and memory sets a floor of 10."""

    def tried(self, name, *times, verdict="correct", parent=None, kernels=(), round=0, **fields):
        source = f'"""The idea of {name}."""\ndef run(x):\n    return {name}\n'
        candidate = Candidate(
            name=name, source=source, origin="model", parent=parent and parent.digest, round=round
        )
        fields = {
            "stage": "examine",
            "reason": f"a reason for {name}",
            "languages": ["triton"],
            **fields,
        }
        evaluation = Evaluation(
            verdict=verdict,
            timings=[Timing(time=t, mean=t, device=t, wall=t) for t in map(float, times)],
            profiles=[Profile(kernels=kernels)] * len(self.task.workloads),
            **fields,
        )
        self.add(Attempt(candidate=candidate, evaluation=evaluation))
        return candidate

    def ask(self, count=1):
        """Each move, as its kind and the name of its parent or strategy."""
        for _ in range(count):
            self.exchanges.append(next_request(self, next_move(self), ()))
        moves = [each.request.move for each in self.exchanges[-count:]]
        return [(m.kind, m.strategy or self.candidate(m.parent).name) for m in moves]

    def answer(self, **fields):
        reply = {"reply": Reply(model="m", **fields)}
        self.exchanges = [e if e.reply else e.model_copy(update=reply) for e in self.exchanges]


@pytest.fixture
def story():
    def make(workloads=1, target="softmax", ops=("softmax",), work=None, device=None, **plan):
        context = read_target(target)
        sizes = [dict.fromkeys(context.load().axes, n + 1) for n in range(workloads)]
        demand = Demand(
            bytes=30_000_000, operations=work or {}, memory=10, arithmetic=20 * bool(work), launch=1
        )
        study = Study(
            demand=demand,
            outputs=[Output(shape=(1, 1), dtype="float32", largest_error=1e-3, mean_error=1e-4)],
            eager=Profile(
                kernels=[Kernel(name=f"{op}_kernel", op=f"aten::{op}", time=60) for op in ops]
            ),
            compiled=Profile(kernels=[Kernel(name="triton_fused", op="torch.compile", time=100)]),
            generated="def triton_fused(): ...",
        )
        baselines = [Baseline(floor=demand.floor, eager=120, compiled=100)] * workloads
        rates = Rates(bytes_per_microsecond=3e6, operations_per_microsecond={"tf32": 4e8}, launch=1)
        return Story(
            Task(context=context, workloads=list(map(Workload, sizes)), timeout=1),
            GPU.model_copy(update=device),
            Plan(model="m", **plan),
            Survey(baselines=baselines, studies=[study] * workloads, rates=rates, artifacts=""),
            baselines,
        )

    return make


@pytest.fixture
def nights(database, provider, story, monkeypatch):
    return Nights(database, provider, story, monkeypatch)
