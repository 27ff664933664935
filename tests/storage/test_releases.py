import json

import pytest
import torch

from warpsmith.context.module import load_module
from warpsmith.evaluators.evaluation import Baseline, Entry, Lead, Task
from warpsmith.evaluators.machine import describe_device
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import read_target
from warpsmith.storage.deployments import Deployment, add_deployment
from warpsmith.storage.journal import Journal, add_run
from warpsmith.storage.plan import Plan
from warpsmith.storage.records import Route
from warpsmith.storage.rollback import roll_back

TASK = Task.of(read_target("softmax"), "cpu", 10)


@pytest.fixture
def store(database):
    def store(*kernels, **device):
        found = describe_device("cpu").model_copy(update=device)
        times = {"time": 1, "lower_bound": 1.5, "wall": 1, "baseline_wall": 1}
        baseline = Baseline(floor=1, eager=2, compiled=2)
        lead = Lead(workload=0, baseline=baseline, evidence="clock", **times)
        for name in kernels:
            entry = Entry(candidate=Candidate(name=name, source=f"run = {name}", origin="model"))
            route = Route(workload=TASK.workloads[0], runs="winner", entry=entry, lead=lead)
            run = add_run(database, "optimize", TASK, found, Plan())
            Journal(database, run).add_release([route])

    return store


@pytest.fixture
def answer(warpsmith_here):
    return lambda *words, status=0: json.loads(
        warpsmith_here(*words, "--json", status=status).stdout
    )


def test_rollbacks_step_back_and_can_be_undone(store, answer):
    store("first", "second", "third")
    for words, stands, withdrawn, states in [
        ([], 2, [3], "scw"),
        ([], 1, [2], "cww"),
        (["--to", 3], 3, [], "swc"),
        (["--to", 3], 3, [], "swc"),
        ([], 1, [3], "cww"),
        (["--to", 2], 2, [], "scw"),
        (["--to", 0], None, [1, 2], "www"),
    ]:
        done = answer("rollback", "softmax", *words)
        assert (done["release"], done["withdrawn"]) == (stands, withdrawn)
        assert "".join(each["state"][0] for each in answer("releases")) == states
        assert [each["release"] for each in answer("winners")] == [stands] * bool(stands)
    store("fourth")
    assert answer("winners")[0]["release"] == 4


def test_a_rollback_that_cannot_be_done_changes_nothing(store, answer):
    store("first")
    for words, message in [
        (["softmx"], "Did you mean softmax?"),
        (["\udcff"], "has no release"),
        (["softmax", "--to", 2], "has no release 2"),
        (["softmax", "--device", "cuda"], "has no release on 'cuda'"),
    ]:
        assert message in answer("rollback", *words, status=2)["error"]
    assert answer("rollback", "softmax")["withdrawn"] == [1]
    assert "withdrawn already" in answer("rollback", "softmax", status=2)["error"]


def test_among_several_kinds_of_device_one_must_be_named(store, answer):
    store("first")
    for kind in ("GPU one", "GPU two"):
        store("first", kind=kind, type="cuda")
    for words in ([], ["--device", "cuda"]):
        error = answer("rollback", "softmax", *words, status=2)["error"]
        assert "--device 'GPU one' or --device 'GPU two'" in error
    for device in ("cpu", "GPU two"):
        answer("rollback", "softmax", "--device", device)
    assert [each["device"] for each in answer("winners")] == ["GPU one"]


def test_the_listing_has_each_gates_last_word(store, database, answer, warpsmith_here):
    store("first", "second", kind="one")
    for kind, outcome in (("one", "live"), ("one", "refused"), ("other", "live")):
        about = {"endpoint": "llama", "device_kind": kind, "releases": {"softmax": 2}}
        reason = f"It is {outcome}.\x1b[2J"
        add_deployment(database, Deployment(**about, outcome=outcome, reason=reason, speedup=None))
    first, second = answer("releases", "softmax")
    assert (first["gates"], [each["outcome"] for each in second["gates"]]) == ([], ["refused"])
    assert second["workloads"][0]["kernel"]["speedup"] == 2
    text = warpsmith_here("releases").stdout
    assert all(part in text for part in ("superseded", "second", "2.00×", "It is refused.?[2J"))


def test_with_no_release_left_an_export_holds_the_reference_alone(
    store, database, warpsmith_here, tmp_path
):
    store("harmful")
    warpsmith_here("export", tmp_path)
    roll_back(database, "softmax")
    warpsmith_here("export", tmp_path)
    text, x = (tmp_path / "softmax.py").read_text(), torch.ones(2, 4)
    assert "harmful" not in text
    assert torch.equal(load_module(text, "softmax.py").run(x), x / 4)
    assert "was rolled back" in warpsmith_here("winners").stdout


def test_a_rollback_to_what_older_software_verified_warns(store, warpsmith_here):
    store("first", versions={"torch": "2.11"})
    store("second", versions={"torch": "2.13"})
    assert "Since release 1 was verified, torch" in warpsmith_here("rollback", "softmax").stdout
