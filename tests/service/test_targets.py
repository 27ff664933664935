from pathlib import Path
from types import SimpleNamespace

import pytest
import transformers

from warpsmith.errors import BadInput
from warpsmith.evaluators.machine import describe_device
from warpsmith.service.targets import Target
from warpsmith.storage.traffic import add_traffic
from warpsmith.storage.work import Work

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_a_job_reads_its_own_kernel_and_its_sizes_from_what_it_carries(database):
    files = {
        f"ops/{name}": (EXAMPLES / name).read_text() for name in ("swiglu.py", "swiglu_cpp.py")
    }
    work = Work(target="ops/swiglu.py", own="ops/swiglu_cpp.py", workloads=("tokens=3",))
    target = Target(work, files)
    [context] = target.contexts(database, describe_device("cpu"))
    assert [workload.sizes["tokens"] for workload in context.load().workloads] == [3]
    assert (context.filename, target.plan.own.source) == (work.target, files[work.own])


def test_a_model_that_a_job_carries_is_captured():
    files = {"tagger.py": (EXAMPLES / "model.py").read_text()}
    target = Target(Work(target="tagger.py"), files)
    here, silent = SimpleNamespace(device=describe_device("cpu")), SimpleNamespace(doing=len)
    assert target.is_model
    assert any("norm" in context.name for context in target.captured(here, silent).contexts)
    with pytest.raises(BadInput, match="for one op"):
        Target(Work(target="tagger.py", workloads=("rows=1",)), files)


def test_an_endpoints_ops_follow_its_traffic_on_the_workers_kind_of_device(database, tmp_path):
    def batches():
        [attention] = [c for c in target.contexts(database, gpu) if "paged_decode" in c.name]
        return {workload.sizes["batch"] for workload in attention.load().workloads}

    sizes = {"hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 1}
    transformers.LlamaConfig(**sizes).save_pretrained(tmp_path / "small")
    target = Target(Work(target=str(tmp_path / "small"), for_serving=True), {})
    gpu = describe_device("cpu").model_copy(update={"type": "cuda", "kind": "Elsewhere"})
    assert 4 not in batches()
    add_traffic(database, "small_serving", gpu.kind, {"decode 4 16": 1000})
    assert 4 in batches()


def test_a_jobs_budget_is_shared_by_its_ops():
    plans = list(Target(Work(target="softmax", max_requests=10, max_seconds=60), {}).plans(4))
    assert [plan.max_requests for plan in plans] == [2, 2, 3, 3]
    assert {(plan.max_seconds, plan.max_cost) for plan in plans} == {(15, None)}


def test_a_context_that_never_loads_is_given_up(monkeypatch):
    monkeypatch.setattr("warpsmith.service.targets.LOAD_SECONDS", 0)
    with pytest.raises(BadInput, match=r"Loading stuck\.py took over 0\.5 s"):
        Target(Work(target="stuck.py", timeout=0.5), {"stuck.py": "import time\ntime.sleep(600)"})
