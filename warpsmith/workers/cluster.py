"""A Ray cluster that someone else started."""

import logging
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import ray

from warpsmith.errors import NoGpu, WorkerFailed
from warpsmith.evaluators.device import DeviceType

CONNECT_SECONDS = 10


@contextmanager
def cluster_ray(
    address: str, asked: DeviceType | None, shows_output: bool = False
) -> Iterator[DeviceType]:
    try:
        _knock(address)
        ray.init(address=address, log_to_driver=shows_output, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError) as error:
        raise WorkerFailed(
            f"Cannot join the Ray cluster at {address}: {error}. "
            "Correct RAY_ADDRESS, or unset it to work on this machine."
        ) from error
    try:
        has_gpu = ray.cluster_resources().get("GPU", 0) >= 1
        if asked == "cuda" and not has_gpu:
            raise NoGpu(f"The Ray cluster at {address} has no GPU. Add one, or use --device cpu.")
        yield asked or ("cuda" if has_gpu else "cpu")
    finally:
        ray.shutdown()


def require_head(address: str, patience: float = 0) -> None:
    """Without its head, Ray would block this process for a minute and then end it."""
    deadline = time.monotonic() + patience
    while True:
        try:
            return _knock(address if "://" in address else ray.get_runtime_context().gcs_address)
        except OSError as error:
            if time.monotonic() >= deadline:
                raise WorkerFailed(
                    f"The Ray cluster at {address} no longer answers: {error}. Check `ray status`."
                ) from error
        time.sleep(1)


@contextmanager
def notices_on_stderr() -> Iterator[None]:
    """Ray reports a lost node on standard output, which may be promised to --json."""
    driver: Any = ray._private.worker
    show = driver.print_to_stdstream
    driver.print_to_stdstream = lambda data, **options: show({**data, "is_err": True}, **options)
    try:
        yield
    finally:
        driver.print_to_stdstream = show


def _knock(address: str) -> None:
    """Ray itself would retry a wrong address for many minutes."""
    place = urlsplit(address if "://" in address else f"//{address}")
    if place.port:
        socket.create_connection((place.hostname, place.port), CONNECT_SECONDS).close()
