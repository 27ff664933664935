"""Several engines behind one port. Ray Serve places them, picks one, and replaces the dead."""

import logging
import math
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from starlette.types import ASGIApp

from warpsmith.errors import BadInput, EngineFailed, NoGpu
from warpsmith.evaluators.device import DeviceType
from warpsmith.serving.access import MOST_BYTES, Access, api_keys
from warpsmith.serving.client import STOP_SECONDS
from warpsmith.serving.engine.geometry import Geometry
from warpsmith.serving.protocol.app import BYTES_FOR_A_TOKEN
from warpsmith.serving.replica import Replica
from warpsmith.serving.server import run_server
from warpsmith.serving.settings import Settings
from warpsmith.workers.embedded import HIDDEN_VARIABLES, embedded_ray

SERVE_NEEDS = ("grpc", "aiohttp", "aiohttp_cors", "opencensus", "watchfiles")  # beyond Ray's own
CHECK_SECONDS = 1
MOST_ONGOING = 1 << 20  # Serve would hold back the rest, where the engine's own queue answers 429
QUIET = {"log_level": "ERROR", "enable_access_log": False}

Note = Callable[[str], None]


class _Place(NamedTuple):
    device: DeviceType
    threads: int
    """Of each replica."""
    environment: dict[str, str | None]
    is_private: bool


def serve_replicas(
    settings: Settings, name: str, host: str, port: int, replicas: int, note: Note
) -> None:
    """Until a signal comes. Replicas call a copy of `note`, and Ray shows their output here."""
    if missing := [package for package in SERVE_NEEDS if not find_spec(package)]:
        raise BadInput(
            f"--replicas needs Ray Serve and its package {missing[0]}. "
            "Install warpsmith's extra: warpsmith[replicas]."
        )
    run_server(_open_proxy(settings, name, replicas, note), host, port, note)


@contextmanager
def _open_proxy(settings: Settings, name: str, replicas: int, note: Note) -> Iterator[ASGIApp]:
    for variable in ("RAY_COLOR_PREFIX", "RAY_DEDUP_LOGS"):  # each replica's notes, as plain text
        os.environ.setdefault(variable, "0")
    address = os.environ.get("RAY_ADDRESS")
    ray = _on_a_cluster(address, settings, replicas) if address else _here(settings, replicas)
    with ray as place, _deployed(place, settings, name, replicas, note) as handle:
        from warpsmith.serving.proxy import Proxy  # a private Ray must be the first to import Ray

        most_bytes = max(MOST_BYTES, BYTES_FOR_A_TOKEN * (settings.max_context or 0))
        yield Access(Proxy(handle), api_keys(), most_bytes)


@contextmanager
def _here(settings: Settings, replicas: int) -> Iterator[_Place]:
    device = Geometry.of(settings).device.type  # refuses a wrong model before Ray starts
    if device == "cuda":
        _require_gpus(replicas, torch.cuda.device_count(), "this machine")
    # The engine needs the user's own, to find the models and the compilers' caches.
    environment = {name: os.environ.get(name) for name in HIDDEN_VARIABLES}
    with embedded_ray(device, gpus=replicas, shows_output=True):
        yield _Place(device, max(1, torch.get_num_threads() // replicas), environment, True)


@contextmanager
def _on_a_cluster(address: str, settings: Settings, replicas: int) -> Iterator[_Place]:
    if address.startswith("ray://"):
        raise BadInput(
            "Ray Client cannot stream. Run this on a node, with RAY_ADDRESS as HOST:PORT or auto."
        )
    import ray

    from warpsmith.workers.cluster import cluster_ray

    with cluster_ray(address, settings.device, shows_output=True) as device:
        if device == "cuda":
            _require_gpus(replicas, int(ray.cluster_resources()["GPU"]), "the Ray cluster")
        cores = [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]]
        cores = [each for each in cores if each] or [1]
        threads = int(min(cores) // math.ceil(replicas / len(cores)))
        yield _Place(device, max(1, threads), {}, False)


def _require_gpus(replicas: int, gpus: int, owner: str) -> None:
    if replicas > gpus:
        raise NoGpu(f"Each replica takes a GPU, and {owner} has {gpus}. Lower --replicas.")


@contextmanager
def _deployed(
    place: _Place, settings: Settings, name: str, replicas: int, note: Note
) -> Iterator[Any]:
    from ray import serve

    # Serve sets its logger's level anew, and would narrate each step.
    logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.ERROR)
    before = serve.status()
    is_shared = bool(before.applications or before.proxies)
    application = f"warpsmith-{secrets.token_hex(4)}"
    deployment = serve.deployment(
        Replica,
        num_replicas=replicas,
        ray_actor_options={"num_cpus": 0, "num_gpus": int(place.device == "cuda")},
        max_ongoing_requests=MOST_ONGOING,
        health_check_period_s=CHECK_SECONDS,
        graceful_shutdown_wait_loop_s=0.1,
        graceful_shutdown_timeout_s=2 * STOP_SECONDS,
        max_constructor_retry_count=1,  # of the first start; a replacement is tried for good
        logging_config=QUIET,
    )
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(place.threads))
    environment = {**place.environment, **threads, "OMP_WAIT_POLICY": "PASSIVE"}
    settings = settings.model_copy(update={"device": place.device})
    bound = deployment.bind(settings, name, environment, place.is_private, note)
    if not is_shared:
        serve.start(proxy_location="Disabled", logging_config=QUIET)
    try:
        try:
            handle = serve.run(bound, name=application, route_prefix=None)
        except RuntimeError as error:
            cause = f"The replicas did not start: {error} Their output says why."
            raise EngineFailed(cause) from None
        for refusal in filter(None, handle.broadcast("refusal").results()):
            raise refusal
        yield handle
    finally:
        serve.delete(application)  # lets each engine store its traffic
        if not (place.is_private or is_shared or serve.status().applications):
            serve.shutdown()
