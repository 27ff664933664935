import shutil
from datetime import UTC, datetime

import torch

from warpsmith.context.module import load_module
from warpsmith.evaluators.evaluation import Entry, Task
from warpsmith.kernels.catalog import read_candidate, read_target
from warpsmith.shipping.export import render_export
from warpsmith.storage.records import Release, Route

FILES = {
    "porte é (1).py": """\
from 模型 import acts
from warpsmith import Context, Tensor

def 门(µ, é):
    return acts.act(µ) * é

T = Tensor("令牌", "largeur é", dtype="bf16")
context = Context(门, inputs={"µ": T, "é": T}, workloads=[{"令牌": 8, "largeur é": 64}])
""",
    "模型/acts.py": "import torch.nn.functional as F\n\ndef act(x):\n    return F.silu(x)\n",
    "noyau é.py": """\
# coding: utf-8

def run(µ, é):
    return (µ.float() * µ.float().sigmoid() * é).to(é.dtype)  # größe
""",
}


def test_files_from_windows_are_judged_and_exported_without_their_folder(
    evaluator, device, tmp_path
):
    folder = tmp_path / "mes opérations"
    (folder / "模型").mkdir(parents=True)
    for name, text in FILES.items():
        (folder / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    task = Task.of(read_target(folder / "porte é (1).py"), device, 120)
    entry = Entry(candidate=read_candidate(folder / "noyau é.py"))
    shutil.rmtree(folder)

    evaluation = evaluator.examine(Task.model_validate_json(task.model_dump_json()), entry)
    assert evaluation.verdict == "correct", evaluation.reason

    release = Release(
        number=1,
        run=1,
        created=datetime.now(UTC),
        context=task.context,
        device=evaluator.device(),
        routes=[Route(workload=task.workloads[0], runs="winner", entry=entry)],
    )
    exported = load_module(render_export([release]), "exported.py")
    for rows in (8, 9):  # the second goes to the reference
        x, y = torch.randn(2, rows, 64, dtype=torch.bfloat16, device=device)
        torch.testing.assert_close(exported.run(µ=x, é=y), torch.nn.functional.silu(x) * y)
    assert sum(exported.kernel_calls.values()) == 1
