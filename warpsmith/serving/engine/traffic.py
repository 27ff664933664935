"""How often an endpoint has run each shape. Nothing else about its requests is stored."""

from collections import Counter
from collections.abc import Mapping

from warpsmith.serving.engine.geometry import Geometry
from warpsmith.serving.engine.shapes import Shape
from warpsmith.storage.database import Database
from warpsmith.storage.traffic import add_traffic, recent_traffic


def store_traffic(database: Database, geometry: Geometry, served: Mapping[Shape, int]) -> None:
    counts = {f"{shape.phase} {shape.rows} {shape.slots}": n for shape, n in served.items()}
    if counts:
        add_traffic(database, geometry.name, geometry.device.kind, counts)


def stored_traffic(database: Database, geometry: Geometry) -> Counter[Shape]:
    """A later chunk of a prompt counts as a first, whose products it shares."""
    traffic: Counter[Shape] = Counter()
    for text, steps in recent_traffic(database, geometry.name, geometry.device.kind).items():
        phase, rows, slots = text.split()
        decoding, prefill = Shape("decode", int(rows), int(slots)), Shape("prefill", int(rows), 0)
        traffic[decoding if phase == "decode" else prefill] += steps
    return traffic
