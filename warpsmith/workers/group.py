"""The devices that one pool may use: those of one kind, with the same software."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from warpsmith.errors import WorkerFailed
from warpsmith.evaluators.device import DeviceType
from warpsmith.evaluators.offer import Offer, choose
from warpsmith.value import Value

GRACE_SECONDS = 1.0  # a node's processes are killed within this of each other


class Node(Value, frozen=True):
    id: str
    cores: float
    offers: tuple[Offer, ...]

    @property
    def has_problem(self) -> bool:
        return any(offer.problem for offer in self.offers)


@dataclass(frozen=True)
class Group:
    type: DeviceType
    kind: str
    name: str
    resources: Mapping[str, float]
    """What a worker asks of Ray, so that no other has its device."""
    grace_seconds: float

    @classmethod
    def on_a_cluster(cls, asked: str | None, nodes: Sequence[Node], owner: str) -> "Group":
        """The largest of the kind that `asked` means."""
        chosen = choose(asked, [offer for node in nodes for offer in node.offers], owner)
        if chosen.problem:
            raise WorkerFailed(f"The {chosen.kind} of {chosen.node} cannot judge. {chosen.problem}")
        sizes: Counter[tuple[str, float]] = Counter()
        for node in nodes:
            for offer in node.offers:
                if offer.kind == chosen.kind and not offer.problem:
                    sizes[_name(node, offer), _cores(node, offer)] += offer.count
        name, cores = max(sizes, key=lambda each: (sizes[each], each))
        resources = {"num_cpus": cores} if chosen.type == "cpu" else {"num_gpus": 1.0}
        return cls(chosen.type, chosen.kind, name, resources, GRACE_SECONDS)

    @classmethod
    def embedded(cls, node: Node) -> "Group":
        """Its one node cannot die before the command does."""
        [offer] = node.offers
        return cls(
            offer.type, offer.kind, _name(node, offer), {"num_gpus": int(offer.type == "cuda")}, 0
        )

    def devices_on(self, nodes: Iterable[Node]) -> dict[str, int]:
        return {
            node.id: offer.count
            for node in nodes
            for offer in node.offers
            if not offer.problem and _name(node, offer) == self.name
        }


def likeness(kind: str, versions: Mapping[str, str]) -> str:
    """Builds and times carry over where this is the same. Drivers are upgraded node by node."""
    software = (f"{name} {each}" for name, each in sorted(versions.items()) if name != "driver")
    return ", ".join([kind, *software])


def _name(node: Node, offer: Offer) -> str:
    return f"{likeness(offer.kind, offer.versions)}/{_cores(node, offer):g}"


def _cores(node: Node, offer: Offer) -> float:
    """A CPU is the whole of its node, and is another device with more cores."""
    return node.cores if offer.type == "cpu" else 0
