"""Every GPU kernel of the library before the judge, at the sizes of other models than its own."""

import json

import pytest

from warpsmith.context.module import load_module
from warpsmith.context.variant import Variant
from warpsmith.evaluators.evaluation import Entry, Task
from warpsmith.kernels.catalog import library_kernels, op_names, read_target
from warpsmith.workers.pipeline import Orders, judge_all
from warpsmith.workers.workers import open_workers

pytestmark = pytest.mark.gpu

NORMS = ["tokens=3,hidden=896", "tokens=301,hidden=5120"]
PRODUCTS = ["tokens=5,inputs=896,outputs=4864", "tokens=301,inputs=3584,outputs=1008"]
VOCABULARIES = ["rows=3,vocab=151936", "rows=70,vocab=50257"]
HEADS = ["heads=14,kv_heads=2,head=64", "heads=40,kv_heads=8,head=128"]
WORKLOADS = {
    "rmsnorm": [*NORMS, "tokens=1204,hidden=128"],
    "add_rmsnorm": NORMS,
    "linear": [*PRODUCTS, "tokens=301,inputs=768,outputs=50257"],
    **dict.fromkeys(["w8a16_linear", "w4a16_linear", "fp8_linear"], PRODUCTS),
    **dict.fromkeys(["cross_entropy", "top_p"], VOCABULARIES),
    "softmax": ["rows=3,columns=151936", "rows=70,columns=50257"],
    "swiglu": ["tokens=3,inner=4864", "tokens=301,inner=11008", "tokens=70001,inner=768"],
    "gated_mlp": ["tokens=5,hidden=896,inner=4864", "tokens=70,hidden=1024,inner=3072"],
    "rope": [f"tokens=37,{heads}" for heads in HEADS],
    "paged_decode": [
        f"batch={n},slots=37,pages=200,{heads}" for n, heads in zip((257, 5), HEADS, strict=True)
    ],
    "prefill_attention": [f"batch=2,length=301,{heads}" for heads in HEADS],
    "moe": [f"tokens={tokens},inner=1408,experts=60,chosen=4" for tokens in (3, 301)],
}
KERNELS = [(op, each) for op in op_names() for each in library_kernels(op) if each != "cpp"]


@pytest.fixture(scope="module")
def workers(shared_home):
    with open_workers("cuda", one_is_enough=True) as workers:
        yield workers


@pytest.fixture(scope="module")
def ordered(request, workers):
    """The builds of all the tests that were chosen."""
    chosen = (
        item.callspec.params for item in request.session.items if item.module is request.module
    )
    return {(p["op"], p["language"], p["dtype"]): order(workers, **p) for p in chosen}


def order(workers, op, language, dtype):
    task = Task.of(read_target(op, Variant.parse(dtype, WORKLOADS[op])), "cuda", 600)
    candidate = library_kernels(op)[language]
    configs = json.loads(json.dumps(load_module(candidate.source, "kernel.py").CONFIGS))
    first, *others = (Entry(candidate=candidate, config=config) for config in configs)
    stages = []
    for stage, entries in (("examine", [first]), ("tune", others)):
        orders = Orders(workers, stage, task)
        if stage == "examine" or language == "triton":
            orders.place(entries)
        stages.append(judge_all(workers, stage, task, entries, orders))
    return stages


@pytest.mark.parametrize(("op", "language"), KERNELS)
@pytest.mark.parametrize("dtype", [None, "fp16"])
def test_a_kernel_is_correct_in_each_configuration_that_fits(ordered, op, language, dtype):
    examinations, tunings = ordered[op, language, dtype]
    [(_, examined)] = examinations
    assert examined.verdict == "correct", examined.reason
    faults = [(each.config, each.reason) for _, each in tunings if each.verdict != "correct"]
    assert [fault for fault in faults if "out of resource" not in fault[1]] == []
