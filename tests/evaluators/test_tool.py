"""A shell stands where NVIDIA's tool would, since those start only on a GPU."""

from contextlib import closing
from dataclasses import replace

import pytest

from warpsmith.evaluators.evaluation import Entry, Task
from warpsmith.evaluators.machine import describe_device
from warpsmith.evaluators.sandboxing import kernel_policy
from warpsmith.evaluators.tool import Outcome, Tool
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import read_target

GIVES_UP = "echo '========= Error: No attachable process found.'; exit 1"


@pytest.mark.parametrize(
    ("then", "obstacle"),
    [
        ('exec "$@"', ""),
        (GIVES_UP, "it does not start in this sandbox (No attachable process found."),
    ],
)
def test_a_process_that_went_stale_while_it_waited_is_replaced(
    tmp_path, monkeypatch, then, obstacle
):
    monkeypatch.setattr("warpsmith.evaluators.tool.FRESH_SECONDS", 0)
    script = f"if mkdir {tmp_path}/first 2>/dev/null; then {GIVES_UP}; fi; {then}"
    policy = replace(kernel_policy("cpu"), writable=(tmp_path,))
    task = Task.of(read_target("softmax"), "cpu", 60)
    entry = Entry(candidate=Candidate(name="k", source="def run(x): ...", origin="user"))
    with closing(Tool(describe_device("cpu"), policy, ["sh", "-c", script, "sh"])) as tool:
        tool.get_ready()
        outcome = tool.run(task, entry, (), lambda _: None)
    assert outcome == (None if obstacle else Outcome(None, ""))
    assert tool.obstacle[: len(obstacle) or None] == obstacle
