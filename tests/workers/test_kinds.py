import pytest

from warpsmith.errors import NoDevice, WorkerFailed
from warpsmith.evaluators.machine import describe_device
from warpsmith.evaluators.offer import Offer, choose
from warpsmith.kernels.catalog import read_target
from warpsmith.workers.group import Group, Node
from warpsmith.workers.offers import watch_offers
from warpsmith.workers.workers import open_workers, refuse_oversized


def offer(kind, count=1, type="cuda", **more):
    return Offer(node="n", type=type, kind=kind, count=count, **more)


OFFERS = [
    offer("AMD EPYC", type="cpu"),
    offer("NVIDIA H100", 1),
    offer("NVIDIA H100 PCIe", 2),
    offer("NVIDIA H100 PCIe", 2),
    offer("NVIDIA A100", 3),
    offer("NVIDIA L4", 8, problem="No sandbox works."),
]


@pytest.mark.parametrize(
    ("asked", "kind"),
    [
        (None, "NVIDIA H100 PCIe"),
        ("cuda", "NVIDIA H100 PCIe"),
        ("cpu", "AMD EPYC"),
        ("h100", "NVIDIA H100 PCIe"),
        ("NVIDIA H100", "NVIDIA H100"),
        ("A100", "NVIDIA A100"),
    ],
)
def test_an_exact_kind_wins_and_else_the_one_with_most_usable_devices(asked, kind):
    assert choose(asked, OFFERS, "It").kind == kind
    assert choose(asked, OFFERS[::-1], "It").kind == kind


@pytest.mark.parametrize("asked", ["H10", "", "?"])
def test_a_kind_that_is_not_there_is_refused_with_what_is(asked):
    with pytest.raises(NoDevice, match="It has 1 × AMD EPYC, 3 × NVIDIA A100, 1 × NVIDIA H100, 4"):
        choose(asked, OFFERS, "It")


def test_a_kind_that_cannot_judge_says_why():
    with pytest.raises(WorkerFailed, match=r"NVIDIA L4 of n cannot judge\. No sandbox works"):
        Group.on_a_cluster("L4", [Node(id="a", cores=4, offers=OFFERS[-1:])], "It")


def test_a_pool_keeps_to_one_torch_and_one_size_of_cpu_but_not_to_one_driver():
    def node(id, cores, **versions):
        offers = offer("G", versions=versions), offer("C", type="cpu")
        return Node(id=id, cores=cores, offers=offers)

    nodes = [
        node("a", 8, torch="2", driver="570"),
        node("b", 4, torch="2", driver="580"),
        node("c", 4, torch="3", driver="580"),
    ]
    assert Group.on_a_cluster("cuda", nodes, "It").devices_on(nodes) == {"a": 1, "b": 1}
    assert Group.on_a_cluster("cpu", nodes, "It").devices_on(nodes) == {"b": 1, "c": 1}


def test_this_machine_offers_what_its_workers_report(device):
    offered = next(offer for offer in next(watch_offers()) if offer.type == device)
    with open_workers(offered.kind, one_is_enough=True) as workers:
        assert (workers.device.kind, workers.device.versions) == (offered.kind, offered.versions)
    assert ("driver" in offered.versions) == (device == "cuda")
    assert not offered.problem


def test_this_machine_says_why_it_cannot_judge_until_that_is_cured(monkeypatch):
    offers = watch_offers()
    with monkeypatch.context() as patch:
        patch.setenv("WARPSMITH_SANDBOX", "absent")
        assert "WARPSMITH_SANDBOX" in next(offers)[0].problem
    assert not next(offers)[0].problem


def test_this_machine_refuses_a_kind_that_it_lacks():
    with pytest.raises(NoDevice, match="This machine has") as refusal, open_workers("Z80"):
        pass
    assert describe_device("cpu").kind in str(refusal.value)
    with pytest.raises(NoDevice):
        refuse_oversized(read_target("softmax"), "Z80")
