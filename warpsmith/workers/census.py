"""What the live nodes of a Ray cluster have. A node is probed once, by the first to meet it."""

import math
import time
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

import ray
from pydantic import ValidationError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from warpsmith.evaluators.device import DeviceType
from warpsmith.evaluators.offer import UNKNOWN_CPU, UNKNOWN_GPU, Offer
from warpsmith.workers.actors import first_lines
from warpsmith.workers.group import Node
from warpsmith.workers.shelf import Shelf
from warpsmith.workers.worker import probe

PROBE_SECONDS = 120  # a probe imports torch, perhaps from a cold network disk
SECOND_LOOK_SECONDS = 60  # at a node with a problem, which someone may have cured
MIXED = (
    "This node has GPUs of several kinds, and Ray cannot tell them apart. "
    "Start one Ray node for each kind, with CUDA_VISIBLE_DEVICES."
)


@dataclass(frozen=True)
class _Probe:
    answer: Future[list[Offer]]
    started: float


class Census:
    def __init__(self) -> None:
        self._shelf = Shelf("nodes")
        self._known: dict[str, Node] = {}
        self._good_until: dict[str, float] = {}
        self._probes: dict[str, _Probe] = {}

    def nodes(self) -> list[Node]:
        """Those that have answered so far. One without CPUs, as a head should be, is left alone."""
        live = {
            node["NodeID"]: node
            for node in ray.nodes()
            if node["Alive"] and node["Resources"].get("CPU")
        }
        for gone in (self._known.keys() | self._probes.keys()) - live.keys():
            self._known.pop(gone, None)
            self._good_until.pop(gone, None)
            self._probes.pop(gone, None)
            self._shelf.remove(gone)
        for identity, node in live.items():
            if time.monotonic() > self._good_until.get(identity, 0) and (found := self._ask(node)):
                self._known[identity] = found
                lasts = SECOND_LOOK_SECONDS if found.has_problem else math.inf
                self._good_until[identity] = time.monotonic() + lasts
        return list(self._known.values())

    def settled(self) -> list[Node]:
        """Once each node has answered, or has had its time."""
        nodes = self.nodes()
        while waiting := [p.answer for n, p in self._probes.items() if not self._is_late(n)]:
            wait(waiting, timeout=1)
            nodes = self.nodes()
        return self.nodes() if self._probes else nodes

    def _ask(self, node: dict[str, Any]) -> Node | None:
        identity, resources = node["NodeID"], node["Resources"]
        if identity not in self._probes:
            if stored := self._stored(identity):
                return stored
            self._probes[identity] = _start_probe(identity, int(resources.get("GPU", 0)))
        answer = self._probes[identity].answer
        if not answer.done():
            late = f"It did not say what it has within {PROBE_SECONDS} s. Check `ray status`."
            return _unknown(node, late) if self._is_late(identity) else None
        del self._probes[identity]
        if error := answer.exception():
            cause = first_lines(error)
            return _unknown(
                node, f"It cannot run warpsmith: {cause} Install the same version there."
            )
        found = Node(id=identity, cores=resources["CPU"], offers=_of_one_kind(answer.result()))
        if not found.has_problem:
            self._shelf.put(identity, found.model_dump_json())
        return found

    def _stored(self, identity: str) -> Node | None:
        try:
            return Node.model_validate_json(self._shelf.get(identity))
        except ValidationError:  # nothing, or another version's
            return None

    def _is_late(self, identity: str) -> bool:
        return time.monotonic() > self._probes[identity].started + PROBE_SECONDS


def _start_probe(identity: str, gpus: int) -> _Probe:
    """It asks for nothing, so it runs beside any job. Its process ends, and torch's memory too."""
    task: Any = ray.remote(num_cpus=0, max_calls=1)(probe)
    there = NodeAffinitySchedulingStrategy(identity, soft=False)
    return _Probe(task.options(scheduling_strategy=there).remote(gpus).future(), time.monotonic())


def _of_one_kind(offers: list[Offer]) -> tuple[Offer, ...]:
    is_mixed = sum(offer.type == "cuda" for offer in offers) > 1
    return tuple(
        offer.model_copy(update={"problem": offer.problem or MIXED})
        if is_mixed and offer.type == "cuda"
        else offer
        for offer in offers
    )


def _unknown(node: dict[str, Any], problem: str) -> Node:
    resources = node["Resources"]
    has: list[tuple[DeviceType, str, int]] = [
        ("cuda", UNKNOWN_GPU, int(resources.get("GPU", 0))),
        ("cpu", UNKNOWN_CPU, 1),
    ]
    offers = tuple(
        Offer(node=node["NodeManagerHostname"], type=type, kind=kind, count=count, problem=problem)
        for type, kind, count in has
        if count
    )
    return Node(id=node["NodeID"], cores=resources["CPU"], offers=offers)
