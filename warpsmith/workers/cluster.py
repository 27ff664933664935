"""A Ray cluster that someone else started."""

import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import urlsplit

import ray

from warpsmith.errors import NoGpu, WorkerFailed
from warpsmith.evaluators.device import DeviceType

CONNECT_SECONDS = 10
HEAD_SECONDS = 20  # a head may restart; after 60 s without it, Ray ends this process

T = TypeVar("T")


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


def from_head(address: str, call: Callable[[], T], may_restart: bool = False) -> T:
    """Without its head, Ray would block the call for a minute and then end this process."""
    answer: Future[T] = Future()

    def ask() -> None:
        try:
            answer.set_result(call())
        except Exception as error:
            answer.set_exception(error)

    try:
        _wait_for_head(address, HEAD_SECONDS if may_restart else 0)
    except OSError as error:
        raise _lost(address, str(error)) from error
    threading.Thread(target=ask, daemon=True).start()  # it may die just after that look
    if not wait([answer], HEAD_SECONDS).done:
        raise _lost(address, f"a call took over {HEAD_SECONDS} s")
    return answer.result()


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


def _lost(address: str, cause: str) -> WorkerFailed:
    return WorkerFailed(
        f"The Ray cluster at {address} no longer answers: {cause}. Check `ray status`."
    )


def _wait_for_head(address: str, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while True:
        try:
            return _knock(address if "://" in address else ray.get_runtime_context().gcs_address)
        except OSError:
            if time.monotonic() >= deadline:
                raise
        time.sleep(1)


def _knock(address: str) -> None:
    """Ray itself would retry a wrong address for many minutes."""
    place = urlsplit(address if "://" in address else f"//{address}")
    if place.port:
        socket.create_connection((place.hostname, place.port), CONNECT_SECONDS).close()
