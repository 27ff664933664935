"""A private Ray cluster on this machine, whose devices are evaluations that sleep.

    with simulated_cluster() as cluster:   # sets RAY_ADDRESS for this process and its children
        node = cluster.add(gpus=4)         # without GPUs, its CPU is one device
        with open_workers("cuda") as workers: ...
        cluster.kill(node)

Ray, the pool and its actors are the product's own. On a simulated node, Python's `sitecustomize`
replaces only the evaluator, the builders and the look at the machine, so no process there imports
torch. A candidate's time is made up from its source, and every candidate is correct.

Enter `simulated_cluster` before anything imports Ray, and in a network that has only loopback.
It also gives this process a private HOME and TMPDIR for as long as it lasts.
"""

import hashlib
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import psutil

from warpsmith.evaluators.device import Device, DeviceType
from warpsmith.evaluators.evaluation import (
    Baseline,
    Entry,
    Evaluation,
    Lead,
    Stage,
    Task,
    Timing,
    Verdict,
)
from warpsmith.evaluators.offer import Offer
from warpsmith.evaluators.order import Order
from warpsmith.evaluators.profile import Profile
from warpsmith.evaluators.survey import Demand, Rates, Study, Survey

GPU_KIND, CPU_KIND = "Simulated GPU", "Simulated CPU"
BASELINE = Baseline(floor=20.0, eager=200.0, compiled=100.0)
VERSIONS = {"python": "3.11.0", "torch": "2.11.0", "triton": "3.6.0"}
# Ray would take 30 s or more to call a silent node dead.
QUICK_TO_NOTICE = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 3,
}
SITE = f"""
import sys
if any(word.endswith("default_worker.py") for word in sys.orig_argv):
    sys.path.append({str(Path(__file__).parent)!r})
    import simulated
    simulated.stand_in()
"""


class SimulatedCluster:
    """Its head has no CPUs, and is the node that drivers join."""

    def __init__(self, folder: str) -> None:
        from ray.cluster_utils import Cluster

        from warpsmith.workers.embedded import OBJECT_STORE_BYTES

        self._site = Path(folder, "site")
        self._site.mkdir()
        (self._site / "sitecustomize.py").write_text(SITE)
        self._memory = {"object_store_memory": OBJECT_STORE_BYTES}
        head = {"num_cpus": 0, "include_dashboard": False, **self._memory}
        self.ray = Cluster(True, head_node_args={**head, "_system_config": QUICK_TO_NOTICE})

    def add(
        self,
        gpus: int = 0,
        seconds: float = 2.0,
        kind: str = "",
        start_seconds: float = 0.0,
        is_real: bool = False,
        **variables: str,
    ) -> Any:
        """An evaluation takes `seconds`, and a worker `start_seconds` more than Ray needs."""
        from warpsmith.workers.embedded import environment

        if not is_real:
            variables |= {
                "PYTHONPATH": str(self._site),
                "SIMULATED_KIND": kind or (GPU_KIND if gpus else CPU_KIND),
                "SIMULATED_SECONDS": str(seconds),
                "SIMULATED_START_SECONDS": str(start_seconds),
            }
        with environment(variables):
            return self.ray.add_node(num_cpus=1, num_gpus=gpus, **self._memory)

    def kill(self, node: Any) -> None:
        """With all of its processes, as a power cut would."""
        raylets = [each.process for each in node.all_processes.get("raylet", ())]
        family = [p for each in raylets for p in psutil.Process(each.pid).children(recursive=True)]
        for process in [*raylets, *family]:
            with suppress(psutil.Error):
                process.kill()
        self.ray.remove_node(node, allow_graceful=False)

    def close(self) -> None:
        for node in reversed(self.ray.list_all_nodes()):
            self.kill(node)
        self.ray.shutdown()


@contextmanager
def simulated_cluster() -> Iterator[SimulatedCluster]:
    from warpsmith.workers.embedded import environment, private_folder, private_settings

    with (
        private_folder() as folder,
        environment({**private_settings(folder), "RAY_TMPDIR": folder}),
        closing(SimulatedCluster(folder)) as cluster,
        environment({"RAY_ADDRESS": cluster.ray.address}),
    ):
        yield cluster


def stand_in() -> None:
    """In a Ray worker of a simulated node, before it is given anything to run."""
    for name, content in (("evaluator", Evaluator), ("machine", offers_here)):
        module = sys.modules[f"warpsmith.evaluators.{name}"] = ModuleType(name)
        setattr(module, content.__name__, content)
    from warpsmith.evaluators import builders, sandboxing

    builders.Builders = Builders
    sandboxing.start_sandboxes = lambda _: None


def offers_here(gpus: int) -> list[Offer]:
    import ray

    node = f"node-{ray.get_runtime_context().get_node_id()[:6]}"
    kind, has = os.environ["SIMULATED_KIND"], {"node": node, "versions": VERSIONS}
    if gpus:
        return [Offer(type="cuda", kind=kind, count=gpus, **has)]
    return [Offer(type="cpu", kind=kind, count=1, **has)]


class Evaluator:
    def __init__(self, device_type: DeviceType, sandboxes: None) -> None:
        time.sleep(float(os.environ["SIMULATED_START_SECONDS"]))
        self._type = device_type
        self._seconds = float(os.environ["SIMULATED_SECONDS"])

    def device(self) -> Device:
        on_gpu = self._type == "cuda"
        return Device(
            type=self._type,
            kind=os.environ["SIMULATED_KIND"],
            identity=f"simulated-{os.getpid()}",
            architecture="sm_90" if on_gpu else "x86_64 AVX2",
            processors=1,
            memory_bytes=80 << 30,
            cache_bytes=50 << 20,
            languages=("triton",) if on_gpu else ("cpp",),
            versions=VERSIONS,
        )

    def baseline(self, task: Task, artifacts: str = "") -> Survey:
        time.sleep(self._seconds)
        demand = Demand(bytes=1, operations={}, memory=BASELINE.floor, arithmetic=0, launch=1)
        study = Study(demand=demand, outputs=(), eager=Profile(), compiled=None, generated="")
        rates = Rates(bytes_per_microsecond=1e6, operations_per_microsecond={}, launch=1)
        count = len(task.workloads)
        return Survey(
            baselines=(BASELINE,) * count, studies=(study,) * count, rates=rates, artifacts=""
        )

    def get_ready(self, task: Task) -> None:
        pass

    def examine(self, task: Task, entry: Entry, builds: str = "") -> Evaluation:
        return self._timed("examine", task, entry)

    def tune(self, task: Task, entry: Entry, builds: str = "") -> Evaluation:
        return self._timed("tune", task, entry)

    def profile(self, task: Task, entry: Entry) -> Evaluation:
        return self._slept("profile", entry)

    def confirm(
        self,
        task: Task,
        entry: Entry,
        workloads: Sequence[int],
        own: Mapping[int, Entry],
        find_ranges: bool,
        artifacts: str = "",
    ) -> Evaluation:
        took = _made_up_time(entry)
        leads = tuple(
            Lead(
                workload=workload,
                baseline=BASELINE,
                time=took,
                lower_bound=BASELINE.best / took,
                evidence="profiler",
                wall=took,
                baseline_wall=BASELINE.best,
                ranges={axis: (n, n) for axis, n in task.workloads[workload].sizes.items()},
            )
            for workload in workloads
        )
        return self._slept("confirm", entry, leads=leads)

    def close(self) -> None:
        pass

    def _timed(self, stage: Stage, task: Task, entry: Entry) -> Evaluation:
        took, count = _made_up_time(entry), len(task.workloads)
        timings = (Timing(time=took, mean=took, device=took, wall=took),) * count
        return self._slept(stage, entry, timings=timings, profiles=(Profile(),) * count)

    def _slept(self, stage: Stage, entry: Entry, **found: Any) -> Evaluation:
        time.sleep(self._seconds)
        config = entry.config or {}
        return Evaluation(
            stage=stage,
            verdict=Verdict.CORRECT,
            reason=f"Simulated by process {os.getpid()}",
            config=config,
            configs=(config,),
            seconds=self._seconds,
            **found,
        )


class Builders:
    """A build takes no time, unless its source is a number of seconds. It gives its node's id."""

    def __init__(self) -> None:
        import ray

        self._node = ray.get_runtime_context().get_node_id()
        self._threads = ThreadPoolExecutor(4)

    def submit(self, order: Order) -> Future[str]:
        seconds = float(order.source) if order.source.isdigit() else 0
        return self._threads.submit(lambda: time.sleep(seconds) or self._node)

    def close(self) -> None:
        pass


def _made_up_time(entry: Entry) -> float:
    """Between 30 and 94 µs, so that every candidate beats the baseline."""
    return 30 + hashlib.sha256(entry.candidate.source.encode()).digest()[0] / 4
