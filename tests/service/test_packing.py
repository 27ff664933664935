"""What a job carries must mean on the service what it meant on the laptop."""

import json
from contextlib import chdir
from pathlib import Path

import pytest

from tests.context.flashinfer.conftest import SCALED
from warpsmith.context.capture import Capture, Part, read_capture
from warpsmith.errors import BadInput
from warpsmith.kernels.catalog import read_candidate, read_target
from warpsmith.service.packing import pack
from warpsmith.storage.work import Submission

CONTEXT = """
import torch
from warpsmith import *
from ops.norm import scaled
def reference(x):
    return scaled(x)
context = Context(reference, inputs={"x": Tensor("n", dtype=torch.float32)}, workloads=[{"n": 8}])
"""
PROBLEM = """
import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return x.relu()
def get_inputs():
    return [torch.randn(4, 4)]
def get_init_inputs():
    return []
"""
NEIGHBOURS = {
    "ops/norm.py": "from .sizes import K\ndef scaled(x):\n    return x * K\n",
    "ops/sizes/__init__.py": "K = 2\n",
}
WORKLOAD = {"axes": {"rows": 4}, "inputs": {"scale": {"type": "scalar", "value": 0.5}}}
RECORDED = {"inputs": {"x": {"type": "safetensors", "path": "x.safetensors", "tensor_key": "x"}}}
SOLUTION = {
    "definition": "scaled",
    "spec": {"language": "python", "entry_point": "src/main.py::run"},
    "sources": [{"path": "src/main.py"}],
}
PARTS = [Part(name=name, digest="", modules=(), occurrences=()) for name in ("op", "../secret")]
CAPTURE = Capture(model="m", device_kind="k", totals={}, parts=PARTS, left_out={})
LAPTOP = {
    "secret.py": "",
    "src/op.py": CONTEXT,
    "src/model.py": "import ops.norm\nexample_inputs = ()\n",
    "src/unused.py": "",
    "src/capture.json": CAPTURE.model_dump_json(),
    **{f"src/{name}": text for name, text in NEIGHBOURS.items()},
    "level1/19_ReLU.py": PROBLEM,
    "trace/definitions/norm/scaled.json": json.dumps(SCALED),
    "trace/workloads/norm/scaled.jsonl": json.dumps({"workload": WORKLOAD}),
    "sol/definition.json": json.dumps(SCALED),
    "sol/workload.jsonl": json.dumps(WORKLOAD),
    "recorded/definition.json": json.dumps(SCALED),
    "recorded/workload.jsonl": json.dumps(WORKLOAD | RECORDED),
    "solutions/mine.json": json.dumps(SOLUTION),
    "solutions/src/main.py": "def run(x, scale, bias, y):\n    y.copy_(x * scale + bias)\n",
    "solutions/op.py": "def run(x):\n    return x + x\n",
    "llama/config.json": "{}",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.fixture(autouse=True)
def laptop(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "laptop", LAPTOP))


def meaning(target, own):
    context = read_target(target)
    kernel = own and read_candidate(Path(own), context)
    return context.name, context.fingerprint, context.load().workloads, context.definition, kernel


@pytest.mark.parametrize(
    ("target", "own"),
    [
        ("src/op.py", "solutions/op.py"),
        ("level1/19_ReLU.py", None),
        ("trace/definitions/norm/scaled.json", "solutions/mine.json"),
        ("trace/workloads/norm/scaled.jsonl", None),
        ("sol", None),
        ("sol/workload.jsonl", None),
    ],
)
def test_a_target_means_the_same_once_it_has_travelled(tmp_path, target, own):
    expected = meaning(target, own)
    sent = Submission(**dict(pack(target, own and Path(own))))
    with chdir(write(tmp_path / "service", sent.files)):
        assert meaning(sent.target, sent.own) == expected


def test_a_model_and_a_capture_take_their_imports_and_nothing_else(tmp_path):
    assert pack("src/model.py", None).files.keys() == {"model.py", *NEIGHBOURS}
    with chdir("src"):
        sent = Submission(**dict(pack(".", None)))
    assert sent.target == "src/capture.json"
    assert sent.files.keys() == {f"src/{name}" for name in ("capture.json", "op.py", *NEIGHBOURS)}
    assert read_capture(write(tmp_path / "service", sent.files) / "src") == CAPTURE


def test_a_name_that_the_workers_resolve_travels_alone():
    for target in ("softmax", "owner/name", "/models/llama", str(Path("llama").resolve())):
        assert dict(pack(target, None)) == {"target": target, "own": None, "files": {}}


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("llama", "weights do not travel"),
        ("recorded", "workload.jsonl, line 1: an input comes from a safetensors file"),
        ("level1", "cannot travel"),
        ("src/op", "does not exist"),
        ("absent.py", "Cannot read absent.py"),
        ("absent.json", "Cannot read absent.json"),
        ("x" * 300, "too long"),
    ],
)
def test_what_cannot_travel_is_refused(target, message):
    with pytest.raises(BadInput, match=message):
        pack(target, None)
