"""A private Ray for one command: on loopback, silent towards the outside, and gone afterwards."""

import logging
import os
import secrets
import signal
import site
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch

from warpsmith.errors import WorkerFailed
from warpsmith.evaluators.device import DeviceType
from warpsmith.home import home
from warpsmith.workers import undertaker

OBJECT_STORE_BYTES = 80 << 20  # Ray's minimum; only text passes through it
LONGEST_FOLDER = 30  # Ray adds some 75 characters, and a socket's path may have 107
_RAY_SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray at 127.0.0.1
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",  # or any user of this machine could run code through it
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_memory_monitor_refresh_ms": "0",  # it would kill the judge for a candidate's appetite
    "RAY_enable_worker_prestart": "0",
}
HIDDEN_VARIABLES = ("HOME", "TMPDIR")  # Ray's processes get a private folder for both
_TOKEN = secrets.token_hex(32)  # Ray reads it once in a process's life


@contextmanager
def embedded_ray(
    device_type: DeviceType, gpus: int, shows_output: bool = False, visible: str | None = None
) -> Iterator[None]:
    """`visible` narrows CUDA_VISIBLE_DEVICES for Ray's processes."""
    strangers = set(psutil.Process().children(recursive=True))
    with private_folder() as folder:
        settings = {
            **private_settings(folder),
            "OMP_NUM_THREADS": str(torch.get_num_threads()),  # Ray would set 1
        }
        if shows_output:  # Serve's controller warns of its own use of Ray
            settings["PYTHONWARNINGS"] = "ignore::DeprecationWarning"
        if visible:
            settings["CUDA_VISIBLE_DEVICES"] = visible
        watch = None
        try:
            with environment(settings):
                _start(folder, gpus if device_type == "cuda" else 0, shows_output)
            pids = [str(process.pid) for process in _family(strangers)]
            watch = subprocess.Popen(
                [sys.executable, "-P", undertaker.__file__, folder, *pids],
                stdin=subprocess.PIPE,
                start_new_session=True,
            )
            yield
        finally:
            with _uninterrupted():
                _stop(strangers)
                if watch:
                    watch.communicate()


@contextmanager
def private_folder() -> Iterator[str]:
    short = tempfile.gettempdir() if len(tempfile.gettempdir()) < LONGEST_FOLDER - 12 else "/tmp"
    with tempfile.TemporaryDirectory(prefix="ws-", dir=short, ignore_cleanup_errors=True) as folder:
        # Without this file in its home, Ray asks cloud metadata addresses where it runs.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        yield folder


def private_settings(folder: str) -> dict[str, str | None]:
    """The environment in which a private Ray is imported and started."""
    return {
        **_RAY_SETTINGS,
        "RAY_AUTH_TOKEN": _TOKEN,
        "WARPSMITH_HOME": str(home()),
        "PYTHONUSERBASE": site.getuserbase(),
        **dict.fromkeys(HIDDEN_VARIABLES, folder),
        "OPENAI_API_KEY": None,
    }


def _start(folder: str, gpus: int, shows_output: bool) -> None:
    import ray  # after the environment is set, since Ray reads part of it on import

    terminate = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(
            address="local",
            num_cpus=1,
            num_gpus=gpus,
            object_store_memory=OBJECT_STORE_BYTES,
            include_dashboard=False,
            log_to_driver=shows_output,
            logging_level=logging.ERROR,
            _temp_dir=folder,
        )
    except Exception as error:
        raise WorkerFailed(
            f"Ray did not start: {error}. It needs a loopback interface and a writable /tmp."
        ) from error
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, terminate)  # Ray replaces it


def _family(strangers: set[psutil.Process]) -> list[psutil.Process]:
    return [p for p in psutil.Process().children(recursive=True) if p not in strangers]


def _stop(strangers: set[psutil.Process]) -> None:
    import ray

    # Listed first: once Ray's daemons end, their children no longer descend from this process.
    started = _family(strangers)
    ray.shutdown()
    for process in started:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(started, timeout=2)


@contextmanager
def environment(values: Mapping[str, str | None]) -> Iterator[None]:
    def apply(settings: Mapping[str, str | None]) -> None:
        for name, value in settings.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in values}
    apply(values)
    try:
        yield
    finally:
        apply(before)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """A second Ctrl-C must not cut the clean-up short."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
