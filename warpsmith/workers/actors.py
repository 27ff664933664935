"""Starts and ends Ray actors, and reads their failures."""

from collections.abc import Collection
from concurrent.futures import wait
from functools import cache
from typing import Any

import ray
from ray.exceptions import RayTaskError

from warpsmith.errors import WorkerFailed

CLOSE_SECONDS = 3


def start(kind: type, nodes: Collection[str], *arguments: object, **resources: float) -> Any:
    """On whichever of the nodes first has the resources. It ends with this process, or its node."""
    anywhere = {"ray.io/node-id": f"in({','.join(sorted(nodes))})"}
    options = {"num_cpus": 0, **resources, "label_selector": anywhere}
    return (
        _remote(kind, ray.get_runtime_context().get_worker_id())
        .options(**options)
        .remote(*arguments)
    )


def dismiss(actors: Collection[Any], idle: Collection[Any] = ()) -> None:
    """Those that are `idle` first get to remove their sandboxes' folders."""
    wait([actor.close.remote().future() for actor in idle], CLOSE_SECONDS)
    for actor in actors:
        ray.kill(actor)


def is_death(error: BaseException | None) -> bool:
    """Whether the actor is gone, and not only the call."""
    return error is not None and not isinstance(error, RayTaskError)


def first_lines(error: BaseException) -> str:
    """As a sentence."""
    lines = str(getattr(error, "cause", None) or error).strip().splitlines()
    return " ".join(lines[:3]).rstrip(".") + "."


def failure(what: str, error: BaseException) -> WorkerFailed:
    return WorkerFailed(
        f"{what}: {first_lines(error)} Check that its machine has free memory, "
        "and run `warpsmith doctor` there."
    )


@cache
def _remote(kind: type, driver: str) -> Any:
    """Ray sends each such class to its head, so a driver makes it once."""
    return ray.remote(kind)
