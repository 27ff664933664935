"""Counts the public problems that load, and those that the judge admits as they are.

python benchmarks/loads.py [--kernelbench DIR] [--flashinfer DIR] [--sol DIR] [--judge cpu|cuda]

Each DIR is your own copy of that repository. It prints a line for each problem, and then the sums.
It exits with 1 if fewer than 95% load.
"""

import argparse
import json
import math
import multiprocessing
import os
import re
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stderr, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torch._dynamo  # the meta device needs it, and each child would import it again
from safetensors.torch import save_file

from warpsmith.context.flashinfer.hollow import Hollow
from warpsmith.context.flashinfer.specification import read_specification
from warpsmith.context.flashinfer.trial import SMALL, hollow_inputs, unlike_declared, uses_triton
from warpsmith.context.module import load_module
from warpsmith.context.source import ContextSource
from warpsmith.context.text import summary
from warpsmith.errors import BadInput
from warpsmith.evaluators.answer import as_tensors
from warpsmith.evaluators.evaluation import Task
from warpsmith.evaluators.exam import Exam
from warpsmith.evaluators.machine import describe_device
from warpsmith.kernels.catalog import read_target

SUITES = {
    "kernelbench": ["KernelBench/level[123]/*.py"],
    "flashinfer": ["flashinfer_trace/definitions/*/*.json"],
    "sol": ["examples/*/*/definition.json", "tests/sol_execbench/samples/*/definition.json"],
}
LEAST_SHARE = 0.95
LOADING_SECONDS = 600
REAL_ELEMENTS = 1 << 21  # a definition with no more input than this is run with all its values
# A stand-in has two sequences. An indexer picks 2048 tokens, which takes 32 pages.
STAND_IN_SIZES = {"batch_size": 2, "num_seqs": 2, "len_.*": 3, "max_num_pages": 32, ".*": 4}

Outcome = tuple[str, str, int]
"""What happened, why, and the elements of the inputs and outputs."""


def load(path: Path) -> Outcome:
    os.environ["TRITON_INTERPRET"] = "1"  # for a reference that is a Triton kernel
    try:
        return "loads", "", call(read_target(path), path)
    except BadInput as refusal:
        if path.suffix != ".json":
            raise
        with TemporaryDirectory() as folder:
            copy = write_stand_in(path, Path(folder))
            return "loads with a stand-in", str(refusal), call(read_target(copy), copy)


@torch.no_grad()
def call(source: ContextSource, path: Path) -> int:
    """Raises unless the outputs have the declared shapes and dtypes at the smallest workload."""
    context = source.load()
    sizes = context.workloads[0].sizes
    elements = sum(math.prod(tensor.shape(sizes)) for tensor in context.inputs.values())
    small = math.inf if elements <= REAL_ELEMENTS or uses_triton(source) else SMALL
    if source.problem:  # the meta device takes minutes to unroll a recurrent layer
        small = math.inf if re.search(r"nn\.(LSTM|GRU)\(", source.problem.text) else 0
    inputs = hollow_inputs(context, sizes, small)
    with Hollow(math.inf):
        result = context.reference(*inputs.values())
    if source.problem:  # which declares its outputs only by computing them
        original = load_module(source.problem.text, str(path))
        device = "cpu" if small else "meta"
        model = made_on(device, lambda: original.Model(*original.get_init_inputs())).eval()
        with Hollow(math.inf):
            wanted = forms(model(*made_on(device, original.get_inputs)))
        fault = forms(result) != wanted and f"it gives {forms(result)}, and Model {wanted}"
    else:
        specification = read_specification(path)
        fault = unlike_declared(result, specification, specification.sizes_at(sizes))
    if fault:
        raise ValueError(fault)
    return elements + sum(y.numel() for y in as_tensors(result))


def made_on(device: str, make: Callable[[], Any]) -> Any:
    with suppress(RuntimeError), torch.device(device):
        return make()
    return make()


def forms(result: Any) -> list[tuple[torch.Size, torch.dtype]]:
    return [(y.shape, y.dtype) for y in as_tensors(result)]


def write_stand_in(path: Path, folder: Path) -> Path:
    """A copy of the definition with a made-up workload. It shows shapes, and is never judged."""
    specification = read_specification(path)
    axes = {
        axis: next(size for name, size in STAND_IN_SIZES.items() if re.fullmatch(name, axis))
        for axis in specification.variables
    }
    sizes = specification.sizes_at(axes)
    ends = re.findall(r"(\w+) == (\w+)\[-1\]", " ".join(specification.constraints))
    totals = {name: sizes[axis] for axis, name in ends}
    inputs, tensors = {}, {}
    for name, operand in specification.inputs.items():
        shape, is_float = operand.shape_at(sizes), operand.dtype.is_floating_point
        if operand.shape is None:
            inputs[name] = {"type": "scalar", "value": 1.0 if is_float else 0}
        elif name in totals:
            tensors[name] = torch.linspace(0, totals[name], shape[0]).to(operand.dtype)
        elif not is_float and operand.dtype.itemsize > 1:
            tensors[name] = torch.ones(shape, dtype=operand.dtype)
        elif specification.op_type == "sampling":
            tensors[name] = torch.randn(shape).softmax(-1)
    save_file(tensors, folder / "stand_in.safetensors")
    for name in tensors:
        inputs[name] = {"type": "safetensors", "path": "stand_in.safetensors", "tensor_key": name}
    copy = folder / "stand_in.json"
    copy.with_suffix(".jsonl").write_text(json.dumps({"axes": axes, "inputs": inputs}))
    # Under its own op_type, a random reference is refused before it runs.
    copy.write_text(json.dumps(json.loads(path.read_bytes()) | {"op_type": "stand_in"}))
    return copy


def judge(path: Path, device: Any) -> Outcome:
    """What `check` does before it looks at a candidate, at the smallest workload."""
    task = Task.of(read_target(path), device, timeout=0)
    Exam(task.model_copy(update={"workloads": task.workloads[:1]}), describe_device(device))
    return "admitted", "", 0


def in_a_child(seconds: float, function: Callable[..., Outcome], *arguments: Any) -> Outcome:
    def work() -> None:
        try:
            with Path(os.devnull).open("w") as nowhere, redirect_stderr(nowhere):
                sender.send(function(*arguments))
        except BadInput as error:
            sender.send(("refused", str(error), 0))
        except Exception as error:
            sender.send(("failed", summary(error), 0))

    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(seconds) else ("out of time", "", 0)
    except EOFError:
        return "failed", "its process died", 0
    finally:
        child.kill()
        child.join()


def main(options: argparse.Namespace) -> bool:
    counts: dict[str, Counter[str]] = {}
    for suite, patterns in SUITES.items():
        if not (root := vars(options)[suite]):
            continue
        paths = [path for pattern in patterns for path in sorted(root.glob(pattern))]
        if not (paths := [path for path in paths if path.match(options.match)]):
            sys.exit(f"{root} has nothing that matches {patterns[0]} and {options.match}.")
        count = counts[suite] = Counter(problems=len(paths))
        for path in paths:
            loaded, reason, elements = in_a_child(LOADING_SECONDS, load, path)
            if not options.judge or loaded != "loads":
                judged = "not asked"
            elif elements > options.most_elements:
                judged, reason = "too large to try", f"{elements:,} elements"
            else:
                judged, reason, _ = in_a_child(options.seconds, judge, path, options.judge)
            count.update([loaded, f"judge: {judged}"])
            columns = path.relative_to(root), loaded, judged, " ".join(reason.split())
            print(*columns, sep="\t", flush=True)
    total = counts["all"] = sum(counts.values(), Counter())
    for suite, count in counts.items():
        print(f"{suite}: {json.dumps(count)}")
    share = (total["loads"] + total["loads with a stand-in"]) / max(1, total["problems"])
    print(f"{share:.1%} load")
    return share >= LEAST_SHARE


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name in SUITES:
        parser.add_argument(f"--{name}", type=Path, metavar="DIR")
    parser.add_argument("--match", default="*", help="a glob for the problems' paths")
    parser.add_argument("--judge", choices=["cpu", "cuda"])
    parser.add_argument("--most-elements", type=float, default=math.inf, help="that are judged")
    parser.add_argument("--seconds", type=float, default=120, help="for judging one problem")
    sys.exit(not main(parser.parse_args()))
