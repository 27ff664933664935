"""`serve-ops`, with releases whose times are made up and whose kernels really run."""

import json
import re
import signal
import struct
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import httpx
import pytest
import torch
from fastapi.testclient import TestClient
from safetensors.torch import load, save

from warpsmith.errors import BadInput, EngineFailed
from warpsmith.evaluators.evaluation import Baseline, Entry, Lead, Task
from warpsmith.evaluators.machine import describe_device
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import library_kernels, read_target
from warpsmith.serving.op_endpoint.app import op_app
from warpsmith.serving.op_endpoint.limits import Limits
from warpsmith.serving.op_endpoint.shelf import Shelf
from warpsmith.storage.journal import Journal, add_run
from warpsmith.storage.plan import Plan
from warpsmith.storage.records import Route
from warpsmith.storage.releases import standings
from warpsmith.storage.rollback import roll_back

X = torch.linspace(-1, 1, 8).view(2, 4)
LOGITS, TARGET = X.bfloat16(), torch.tensor([3, -100])
# Kernels that add a mark, so that a reply shows which one ran.
MARKED = "def run(x):\n    return x.tanh() + {}\n"
GATED = f"import {__name__} as test\ndef run(x):\n    test.gate.wait(60)\n    return x.tanh() + 2\n"
gate = threading.Event()


@pytest.fixture(autouse=True)
def closed_gate():
    gate.clear()
    yield
    gate.set()


@pytest.fixture
def store(database, context_file):
    """By default the kernel is the reference. It serves sizes up to 64."""

    def store(source=None, target=None):
        task = Task.of(read_target(target or context_file()), "cpu", 1)
        source = source or f"{task.context.reference}\nrun = {task.context.function}\n"
        workload = task.workloads[0]
        ranges = dict.fromkeys(workload.sizes, (1, 64))
        times = {"time": 1, "lower_bound": 1.5, "wall": 1, "baseline_wall": 1}
        baseline = Baseline(floor=1, eager=2, compiled=2)
        lead = Lead(workload=0, baseline=baseline, evidence="clock", ranges=ranges, **times)
        entry = Entry(candidate=Candidate(name="fast", source=source, origin="model"), config={})
        run = add_run(database, "optimize", task, describe_device("cpu"), Plan())
        route = Route(workload=workload, runs="winner", entry=entry, lead=lead)
        Journal(database, run).add_release([route])

    return store


class Served:
    def __init__(self, client, shelf, notes):
        self.client, self.shelf, self.notes = client, shelf, notes

    def post(self, name="mine", /, **tensors):
        return self.client.post(f"/v1/ops/{name}", content=save(tensors))

    def mark(self):
        reply = self.post(x=X)
        mark = (load(reply.content)["output.0"] - X.tanh()).mean().round().item()
        assert reply.headers["warpsmith-answered-by"] == ("kernel" if mark else "pytorch")
        return mark


@pytest.fixture
def serve(database, monkeypatch):
    """The tests poll by themselves."""
    monkeypatch.setattr("warpsmith.serving.op_endpoint.shelf.POLL_SECONDS", 3600)
    with ExitStack() as stack:

        def start(*names, pins=None, **given):
            limits, notes = Limits(**given), []
            shelf = Shelf(database, torch.device("cpu"), names, pins or {}, limits, notes.append)
            stack.enter_context(closing(shelf)).open()
            app = op_app(shelf, stack.enter_context(ThreadPoolExecutor(1)), limits)
            return Served(stack.enter_context(TestClient(app)), shelf, notes)

        yield start


def refusal(reply, status=400):
    assert reply.status_code == status, reply.content[:300]
    return reply.json()["error"]["message"]


def reason(reply):
    assert reply.status_code == 200, reply.text
    return reply.headers.get("warpsmith-reason")


def test_a_native_kernel_answers_inside_its_ranges_and_pytorch_outside(store, serve):
    store(library_kernels("cross_entropy")["cpp"].source, "cross_entropy")
    served = serve()
    for vocab, answerer in ((4, "kernel"), (65, "pytorch")):
        logits = torch.randn(2, vocab).bfloat16()
        reply = served.post("cross_entropy", logits=logits, target=TARGET)
        expected = torch.nn.functional.cross_entropy(logits.float(), TARGET, reduction="none")
        torch.testing.assert_close(load(reply.content), {"output.0": expected})
        assert reply.headers["warpsmith-answered-by"] == answerer
    assert reason(reply) == "The release has no kernel for rows=2 vocab=65."
    [op] = served.client.get("/v1/ops").json()
    assert (op["release"], op["kernels"][0]["ranges"]["vocab"]) == (1, [1, 64])
    assert op["inputs"][1]["integers"] == {"from": 0, "below": "vocab", "also": [-100]}
    assert "/v1/ops/{name}" in served.client.get("/openapi.json").json()["paths"]
    assert "Did you mean cross_entropy?" in refusal(served.post("cross_entrop"), 404)


def test_a_request_that_breaks_the_signature_is_told_how(store, serve):
    store(target="cross_entropy")
    served, good = serve(request_bytes=1000), {"logits": LOGITS, "target": TARGET}
    for tensors, message in [
        ({"logits": LOGITS}, "target is missing. Send logits, target."),
        ({**good, "targets": TARGET.clone()}, "Did you mean target?"),
        ({**good, "logits": X}, "logits is float32. Convert it to bfloat16."),
        ({**good, "logits": LOGITS[0]}, "Reshape it to [rows, vocab]."),
        ({**good, "logits": torch.empty(0, 1 << 40, dtype=torch.bfloat16)}, "logits is empty"),
        ({**good, "target": TARGET[:1]}, "must be 2, since it is rows and logits has rows=2."),
        ({**good, "target": torch.tensor([0, 4])}, "holds 4. Send values from 0 to 3 at"),
        ({**good, "target": torch.tensor([-1, 0])}, "holds -1."),
        ({**good, "target": torch.tensor([0, 2**63 - 1])}, f"holds {2**63 - 1}."),
    ]:
        assert message in refusal(served.post("cross_entropy", **tensors))
    header = json.dumps({"x": {"dtype": "F32", "shape": [1 << 40], "data_offsets": [0, 4]}})
    liar = struct.pack("<Q", len(header)) + header.encode() + bytes(4)
    for body in (b"", b"{}", save(good)[:-1], liar):
        reply = served.client.post("/v1/ops/cross_entropy", content=body)
        assert "cannot be read as safetensors" in refusal(reply)
    assert "up to 1,000 bytes" in refusal(served.post("cross_entropy", x=torch.ones(300)), 413)
    assert reason(served.post("cross_entropy", **good)) is None


def test_values_that_no_kernel_was_verified_for_go_to_pytorch(store, serve, context_file):
    inputs = """{
        "x": Tensor("rows", "2*half", dtype="fp32", special=(-torch.inf,)),
        "µ": Tensor("half", dtype="e4m3", values=Uniform(0.1, 1)),
        "on": Tensor(dtype=torch.bool, values=Integers(0, 2))}"""
    store(target=context_file("return x", inputs, [{"rows": 2, "half": 2}], "x, µ, on"))
    served = serve()

    def post(x=0.0, scale=0.1, on=1, half=2):
        scales = torch.full([half], scale).to(torch.float8_e4m3fn)
        flag = torch.tensor(on, dtype=torch.uint8).view(torch.bool)
        return served.post(**{"x": torch.full([2, 4], x), "μ": scales, "on": flag})

    assert reason(post()) is reason(post(x=-torch.inf)) is None
    assert reason(post(x=torch.nan)) == "No kernel was verified for nan in x."
    assert reason(post(x=torch.inf)) == "No kernel was verified for inf in x."
    assert reason(post(scale=2.0)) == "No kernel was verified for 2 in \\u03bc."
    assert "on holds 7" in refusal(post(on=7))
    assert "It must be 6, since it is 2*half" in refusal(post(half=3))


def test_integers_must_have_the_structure_of_the_contexts_own(store, serve, context_file):
    inputs = """{
        "x": Tensor("rows", dtype="fp32"),
        "ends": Tensor(3, dtype="i64", values=Integers(0, "rows")),
        "picks": Tensor(2, dtype="i32", values=Integers(0, "rows")),
        "length": Tensor(dtype="i64", values=Integers(1, 2**31))}"""
    body = """return x[:length].sum() + x[picks].sum() + ends.sum()"""
    path = context_file(
        body, inputs, [{"rows": 4}], "x, ends, picks, length", "harness=Harness(make_inputs=made)"
    )
    made = """
def made(sizes, typical):
    if (rows := sizes["rows"]) == 5:
        raise ValueError("five is odd")
    ends = torch.tensor([0, rows // 2, rows])
    return {"ends": ends, "picks": torch.randperm(rows)[:2], "length": torch.tensor(rows)}
"""
    path.write_text(path.read_text().replace("context =", f"{made}context ="))
    store("def run(x, ends, picks, length):\n    return x.sum()\n", path)
    served = serve()

    def post(rows=4, ends=(0, 1, 4), picks=(3, 0), length=2):
        tensors = {"ends": torch.tensor(ends), "picks": torch.tensor(picks).int()}
        return served.post(x=torch.ones(rows), length=torch.tensor(length), **tensors)

    assert reason(post()) is None
    assert "for 5 in length" in reason(post(length=5))
    assert "ends is sorted" in reason(post(ends=(0, 3, 2)))
    assert "no row of picks repeats" in reason(post(picks=(1, 1)))
    assert "from 0 to 4" in refusal(post(ends=(0, 1, 5)))
    assert "five is odd" in refusal(post(rows=5))


def test_a_problem_takes_its_ranges_from_its_own_inputs(store, serve, tmp_path):
    (path := tmp_path / "mine.py").write_text(
        "import torch\nclass Model(torch.nn.Module):\n"
        "    def forward(self, x, at):\n        return x[at]\n"
        "def get_inputs():\n    return [torch.rand(8), torch.randint(4, (64,))]\n"
        "def get_init_inputs():\n    return []\n"
    )
    store("def run(x, at):\n    return x[at]\n", path)
    served = serve()
    inside, beyond, outside = (served.post(x=X.view(8), at=torch.full([64], n)) for n in (3, 7, 8))
    assert (reason(inside), reason(beyond)) == (None, "No kernel was verified for 7 in at.")
    assert "out of bounds" in refusal(outside)


@pytest.mark.parametrize(
    "body",
    [
        "return (x[:, None] * x).sum()",
        "return x.expand(len(x), -1)",
        "return torch.arange(int(x.max()) * 1000).sum()",
        "return x.repeat_interleave(x.long() // 1000)",
        "return torch.bincount(x.long())",
        "return sum([x + n for n in range(len(x))])",
    ],
)
def test_a_small_request_cannot_make_pytorch_allocate_much(store, serve, context_file, body):
    store("run = abs\n", context_file(body, '{"x": Tensor("n", dtype="fp32")}', [{"n": 2}]))
    served = serve(memory_bytes=1 << 20)
    assert "--max-memory" in refusal(served.post(x=torch.full([1000], 1e6)), 413)
    assert reason(served.post(x=torch.ones(65)))


def test_a_long_loop_in_the_reference_is_cut_off(store, serve, context_file):
    store("run = abs\n", context_file("for _ in range(int(x.max())):\n    x = -x\nreturn x"))
    reply = serve(seconds=0.05).post(x=torch.full([65, 1], 1e12))
    assert "--max-seconds" in refusal(reply, 413)


def test_a_changed_input_comes_back_and_is_changed_once_if_the_kernel_fails(
    store, serve, context_file
):
    mutates = 'constraints=Constraints(mutates=("x",))'
    kernel = "def run(x):\n    x += 1\n    assert x[0, 0] != 8\n    return x.t(), x[0]\n"
    store(kernel, context_file("x += 1\nreturn x.t(), x[0]", more=mutates))
    served = serve()
    for x, why in ((X, None), (X + 8, "The kernel failed with AssertionError.")):
        reply = served.post(x=x)
        expected = {"output.0": x.t() + 1, "output.1": x[0] + 1, "x": x + 1}
        torch.testing.assert_close(load(reply.content), expected)
        assert reason(reply) == why


def test_a_release_serves_only_when_warm_and_a_rollback_waits_for_no_warmup(store, serve, database):
    store(MARKED.format(1))
    served = serve()
    store(GATED)
    served.shelf.poll()
    assert served.mark() == 1
    roll_back(database, "mine", to=0)
    served.shelf.poll()
    assert served.mark() == 0
    gate.set()
    for to in (0, 2, 1):
        roll_back(database, "mine", to=to)
        served.shelf.settle()
        assert served.mark() == to


def test_a_release_that_fails_to_warm_up_leaves_the_live_one(store, serve, database):
    store(MARKED.format(1))
    served = serve()
    store("raise ImportError('no such compiler')")
    served.shelf.settle()
    assert served.mark() == 1
    decisions = [each.decisions[0] for each in standings(database)]
    assert [each.outcome for each in decisions] == ["live", "refused"]
    assert "no such compiler" in decisions[1].reason
    with pytest.raises(EngineFailed):
        serve(pins={"mine": 2})


def test_a_pin_holds_through_releases_and_rollbacks(store, serve, database):
    store(MARKED.format(1))
    pinned, plain = serve(pins={"mine": 1}), serve("mine", pins={"mine": 0})
    for change in (lambda: store(MARKED.format(2)), lambda: roll_back(database, "mine", to=0)):
        change()
        for served, mark in ((pinned, 1), (plain, 0)):
            served.shelf.settle()
            assert served.mark() == mark
    for names, pins, message in [
        (["min"], {}, "Did you mean mine"),
        ([], {"mine": 3}, "release 3"),
    ]:
        with pytest.raises(BadInput, match=message):
            serve(*names, pins=pins)


def test_what_triton_would_compile_in_a_request_is_compiled_aside(store, serve):
    # Triton calls this hook before it compiles, which it does only for a GPU.
    store(
        "from triton import knobs\nknown = set()\ndef run(x):\n"
        "    if x.shape not in known and knobs.runtime.jit_cache_hook:\n"
        "        knobs.runtime.jit_cache_hook(key=x.shape)\n"
        "    known.add(x.shape)\n    return x.tanh()\n"
    )
    served, x = serve(), torch.ones(5, 11)
    assert reason(served.post(x=x)) == "The kernel is not yet compiled for rows=5 columns=11."
    served.shelf.ops["mine"]._late_warmup.result()
    assert reason(served.post(x=x)) is None


def test_requests_beyond_the_bound_get_429(store, serve):
    store(GATED)
    gate.set()
    served = serve(requests=1)
    gate.clear()
    with ThreadPoolExecutor(2) as clients:
        replies = [clients.submit(served.post, x=X) for _ in range(2)]
        while not any(each.done() for each in replies):
            time.sleep(0.01)
        assert served.client.get("/health").status_code == 200
        gate.set()
        assert sorted(each.result().status_code for each in replies) == [200, 429]


def test_the_command_follows_a_rollback_under_traffic(store, database, monkeypatch):
    for mark in (1, 2):
        store(MARKED.format(mark))
    monkeypatch.setenv("WARPSMITH_API_KEYS", "secret")
    words = [sys.executable, "-m", "warpsmith", "serve-ops", "--port", "0", "--device", "cpu"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(m[0] for line in server.stderr if (m := re.search(r"http://\S+", line)))
            assert httpx.get(f"{url}/v1/ops").status_code == 401
            with httpx.Client(base_url=url, headers={"Authorization": "Bearer secret"}) as client:
                served, deadline = Served(client, None, None), time.monotonic() + 120
                marks = [served.mark()]
                roll_back(database, "mine")
                while marks[-1] != 1 and time.monotonic() < deadline:
                    marks.append(served.mark())
        finally:
            server.send_signal(signal.SIGTERM)
        assert (marks[0], marks[-1], server.wait(60)) == (2, 1, 0)
