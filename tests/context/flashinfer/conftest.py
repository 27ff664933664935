import json

import pytest
import torch
from safetensors.torch import save_file

from warpsmith.evaluators.evaluation import Task
from warpsmith.evaluators.exam import Exam
from warpsmith.evaluators.machine import describe_device


def tensor(*shape, dtype="float32"):
    return {"shape": shape, "dtype": dtype}


SCALED = {
    "name": "scaled",
    "op_type": "norm",
    "axes": {"rows": {"type": "var"}, "width": {"type": "const", "value": 32}},
    "inputs": {
        "x": tensor("rows", "width"),
        "scale": {"shape": None, "dtype": "float32"},
        "bias": tensor("width"),
    },
    "outputs": {"y": tensor("rows", "width")},
    "reference": "import torch\n\ndef run(x, scale, bias):\n    return x * scale + bias\n",
}
SEGMENTS = {
    "name": "segments",
    "op_type": "ragged",
    "axes": {
        "total": {"type": "var"},
        "count": {"type": "var"},
        "ends": {"type": "var"},
        "width": {"type": "const", "value": 32},
    },
    "constraints": ["ends == count + 1", "total == indptr[-1].item()"],
    "inputs": {"x": tensor("total", "width"), "indptr": tensor("ends", dtype="int32")},
    "outputs": {"sums": tensor("count", "width")},
    "reference": (
        "import torch\n\ndef run(x, indptr):\n    ends = indptr.tolist()\n"
        "    assert ends[-1] == len(x)\n"
        "    return torch.stack([x[a:b].sum(0) for a, b in zip(ends, ends[1:])])\n"
    ),
}


def write(path, *values):
    path.parent.mkdir(parents=True, exist_ok=True)
    indent = 1 if path.suffix == ".json" else None
    lines = (json.dumps(value, indent=indent, ensure_ascii=False) + "\n" for value in values)
    path.write_text("".join(lines), encoding="utf-8")
    return path


@pytest.fixture
def scaled(tmp_path):
    """Writes a definition as a trace has it, or with `sol` as SOL-ExecBench has it."""

    def make(rows=(4, 8), scales=(0.5,), sol=False, workload=None, **changes):
        definition = SCALED | changes
        name = definition["name"]
        workloads = [
            {
                "axes": {"rows": size},
                "inputs": {"scale": {"type": "scalar", "value": scales[n % len(scales)]}},
            }
            | (workload or {})
            for n, size in enumerate(rows)
        ]
        if sol:
            write(tmp_path / name / "workload.jsonl", *workloads)
            return write(tmp_path / name / "definition.json", definition)
        traces = ({"definition": name, "workload": each, "solution": None} for each in workloads)
        write(tmp_path / "workloads" / "norm" / f"{name}.jsonl", *traces)
        return write(tmp_path / "definitions" / "norm" / f"{name}.json", definition)

    return make


@pytest.fixture
def segments(tmp_path):
    """Writes a definition whose offsets lie in safetensors files."""

    def make(*offsets, **changes):
        (tmp_path / "blob").mkdir(exist_ok=True)
        workloads = []
        for n, ends in enumerate(offsets):
            file = f"./blob/{n}.safetensors"
            save_file({"key": torch.tensor(ends, dtype=torch.int32)}, tmp_path / file)
            workloads.append(
                {
                    "axes": {"total": 9, "count": len(ends) - 1, "ends": len(ends)},
                    "inputs": {
                        "indptr": {"type": "safetensors", "path": file, "tensor_key": "key"}
                    },
                }
            )
        write(tmp_path / "workloads" / "ragged" / "segments.jsonl", *workloads)
        return write(tmp_path / "definitions" / "ragged" / "segments.json", SEGMENTS | changes)

    return make


@pytest.fixture
def cases():
    """All that the judge would try."""

    def draw(source):
        exam = Exam(Task.of(source, "cpu", 10), describe_device("cpu"))
        return [*exam.workloads, *exam.probes()]

    return draw


@pytest.fixture
def solution(tmp_path):
    def make(sources, definition="scaled", **spec):
        value = {
            "name": "mine",
            "definition": definition,
            "spec": {"language": "python", "entry_point": "main.py::run"} | spec,
            "sources": [{"path": path, "content": text} for path, text in sources.items()],
        }
        return write(tmp_path / "mine.json", value)

    return make
