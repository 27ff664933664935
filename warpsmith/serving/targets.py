"""What a search for an endpoint works on: its ops, at the shapes that it has served."""

from warpsmith.context.source import ContextSource
from warpsmith.evaluators.device import Device
from warpsmith.serving.engine.geometry import Geometry
from warpsmith.serving.engine.ops import contexts_of
from warpsmith.serving.engine.traffic import stored_traffic
from warpsmith.serving.settings import Settings
from warpsmith.storage.database import Database
from warpsmith.storage.endpoints import last_settings

_OF_THE_CACHE = ("max_batch", "max_context", "cache_tokens", "chunk")


def as_last_served(
    database: Database, settings: Settings, device: Device | None = None
) -> Settings:
    """With the sizes that the model's endpoint had, since those decide its shapes."""
    geometry = Geometry.of(settings, device)
    last = last_settings(database, geometry.name, geometry.device.kind)
    return settings.model_copy(update={name: last[name] for name in _OF_THE_CACHE if last})


def endpoint_contexts(
    database: Database, settings: Settings, device: Device | None = None
) -> list[ContextSource]:
    geometry = Geometry.of(settings, device)
    return list(contexts_of(geometry, stored_traffic(database, geometry)).values())
