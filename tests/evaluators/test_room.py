import pytest
import torch

from warpsmith.errors import InvalidTask
from warpsmith.evaluators import room
from warpsmith.evaluators.evaluation import Task
from warpsmith.evaluators.exam import Exam
from warpsmith.evaluators.machine import describe_device
from warpsmith.evaluators.room import require_room, require_room_here
from warpsmith.kernels.catalog import read_target

MIB = 1 << 20
ONE_MIB = '[{"rows": 4096, "columns": 64}]'


def cpu_with(memory):
    return describe_device("cpu").model_copy(update={"memory_bytes": memory})


def admit(path, memory):
    source = read_target(path)
    require_room(source, source.load().workloads, cpu_with(memory))


@pytest.mark.parametrize(
    ("body", "mebibytes", "largest"),
    [
        ("return x.tanh()", 6, "1 MiB for input x"),
        ("return x.half()", 5, "1 MiB for input x"),
        ("return x.t().view(64, -1)[:32]", 4, "1 MiB for input x"),
        ("for _ in range(50): x = x + 1\nreturn x", 7, "1 MiB for input x"),
        ("return x.repeat(8, 1)", 27, "8 MiB for the output"),
        ("return (x @ x.T) @ x", 70, "64 MiB for the reference's temporaries"),
        ("y = x @ x.T\nreturn y[y > 0]", 83, "80 MiB for the reference's temporaries"),
    ],
)
def test_a_workload_is_refused_below_what_it_must_take(context_file, body, mebibytes, largest):
    path = context_file(body, workloads=ONE_MIB)
    admit(path, int(mebibytes * MIB))
    with pytest.raises(InvalidTask, match=f"rows=4096 columns=64 does not fit.*{largest}") as error:
        admit(path, int(mebibytes * MIB) - 1)
    assert str(error.value).startswith(str(path))


def test_attention_is_not_charged_for_a_matrix_that_it_never_builds(context_file):
    body = "y = x[None, None]\nreturn torch.nn.functional.scaled_dot_product_attention(y, y, y)"
    path = context_file(body, workloads=ONE_MIB)
    admit(path, 8 * MIB)
    with pytest.raises(InvalidTask, match="does not fit"):
        admit(path, 5 * MIB)


def test_workloads_that_fit_alone_may_not_fit_together(context_file):
    path = context_file(workloads='[{"rows": 4096 - n, "columns": 64} for n in range(5)]')
    admit(path, 14 * MIB)
    with pytest.raises(InvalidTask, match=r"5 workloads do not fit this device together.*--workl"):
        admit(path, 13 * MIB)


@pytest.mark.parametrize("rows", ["1 << 14", "10 ** 400"])
def test_an_exam_refuses_before_it_draws_or_calls_anything(context_file, rows):
    workloads = f'[{{"rows": 2, "columns": 8}}, {{"rows": {rows}, "columns": 64}}]'
    source = read_target(context_file("reference.ran = True\nreturn x.sin()", workloads=workloads))
    with pytest.raises(InvalidTask, match=r"and .* has 8 MiB"):
        Exam(Task.of(source, "cpu", 10), cpu_with(8 * MIB))
    assert not hasattr(source.load().reference, "ran")


def test_a_command_can_refuse_the_workloads_of_its_device_alone(context_file, device):
    huge, small = '[{"rows": 1 << 30, "columns": 1 << 20}]', '[{"rows": 2, "columns": 8}]'
    gpu, cpu = (small, huge) if device == "cuda" else (huge, small)
    require_room_here(read_target(context_file(workloads=gpu, more=f"cpu_workloads={cpu}")), device)
    source = read_target(context_file(workloads=cpu, more=f"cpu_workloads={gpu}"))
    with pytest.raises(InvalidTask, match="4 PiB for input x"):
        require_room_here(source, device)


def test_the_look_at_a_reference_leaves_nothing_in_its_caches(context_file):
    body = 'return x + vars(reference).setdefault("table", torch.ones(64))'
    path = context_file(body, workloads=ONE_MIB)
    admit(path, 64 * MIB)
    assert read_target(path).load().reference(torch.zeros(64)).tolist() == [1] * 64


@pytest.mark.parametrize("body", ["return x @ x", "while True: x = x.t()"])
def test_a_wrong_or_endless_reference_is_left_to_the_judge(context_file, body, capfd, monkeypatch):
    monkeypatch.setattr(room, "MOST_OPS", 20)
    admit(context_file(body, workloads=ONE_MIB), 3 * MIB)
    assert capfd.readouterr() == ("", "")
