"""Isolation by a container engine. The image brings the system, and the host brings Python."""

import os
import select
import socket
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from warpsmith.errors import NoSandbox
from warpsmith.sandbox.container import Container
from warpsmith.sandbox.launch import PARENT_COMMAND, Launch, last_words, parent_environment
from warpsmith.sandbox.policy import SYSTEM, Policy, outermost

if TYPE_CHECKING:
    from docker import DockerClient

DEFAULT_IMAGE = "warpsmith-sandbox"
LABEL = "warpsmith.sandbox"
CONNECT_SECONDS = 120  # Python may start from a cold network disk
# The owner ends a child that passes the policy's limits, and can say why. The engine's limits lie
# above those, for what grows faster than the owner looks. They also count the parent, and threads.
PARENT_MEMORY_BYTES = 2 << 30
THREADS_PER_PROCESS = 8
THREADS_PER_CPU = 4

_SCRATCH = ["/scratch", "/dev/shm"]
# Engines leave these writable under a read-only root, and one child could spoil them for the next.
_SEALED = ["/dev", "/run", "/tmp", "/var/tmp"]
_CONTROL_FOLDER, _SOCKET = "/control", "socket"


class Docker:
    name = "docker"

    def __init__(self) -> None:
        self._image = os.environ.get("WARPSMITH_SANDBOX_IMAGE") or DEFAULT_IMAGE

    def obstacle(self) -> str | None:
        try:
            from docker.errors import DockerException, ImageNotFound
        except ImportError:
            return "The Docker sandbox needs the docker package (`pip install docker`)."
        try:
            with closing(_connect()) as client:
                client.images.get(self._image)
        except ImageNotFound:
            return (
                f"The container engine has no image {self._image}, and warpsmith never pulls one. "
                f"Run `docker build -t {self._image} .` in warpsmith's source folder, "
                "or set WARPSMITH_SANDBOX_IMAGE."
            )
        except (DockerException, OSError) as error:
            return (
                f"The container engine cannot be used ({_explain(error)}). Start Docker or "
                "`podman system service`, and set DOCKER_HOST to a socket that you may use."
            )
        return None

    def launch(self, policy: Policy, folder: Path, log: IO[bytes]) -> Launch:
        from docker.errors import DockerException

        try:
            with _listening(folder) as listener, ExitStack() as unless_connected:
                client = unless_connected.enter_context(closing(_connect()))
                settings = container_settings(policy, self._image, folder, _user(client))
                container = Container(client, settings, log)
                unless_connected.callback(container.kill)
                control = self._accept(listener, container, log)
                unless_connected.pop_all()
        except (DockerException, OSError) as error:
            toolkit = " A GPU needs the NVIDIA Container Toolkit." if policy.gpu else ""
            raise NoSandbox(
                f"The container did not start ({_explain(error)}). The engine must run on this "
                f"machine, and {self._image} must be able to run this machine's Python.{toolkit}"
            ) from error
        return Launch(container, control, _SCRATCH)

    def _accept(
        self, listener: socket.socket, container: Container, log: IO[bytes]
    ) -> socket.socket:
        deadline = time.monotonic() + CONNECT_SECONDS
        waiter = select.poll()
        waiter.register(listener, select.POLLIN)
        while not waiter.poll(50):
            if container.poll() is not None or time.monotonic() > deadline:
                raise ConnectionError(last_words(log) or "it never connected")
        return listener.accept()[0]


def container_settings(policy: Policy, image: str, folder: Path, user: str) -> dict[str, Any]:
    from docker.types import DeviceRequest, LogConfig, Mount

    environment = parent_environment(policy, _SCRATCH[0])
    gpus = []
    if policy.gpu:
        gpus = [
            DeviceRequest(device_ids=[policy.gpu], capabilities=[["gpu", "compute", "utility"]])
        ]
    else:
        environment["NVIDIA_VISIBLE_DEVICES"] = "void"  # NVIDIA's images ask for every GPU
    mounts = [
        Mount(_CONTROL_FOLDER, str(folder), "bind", read_only=True),
        *(Mount(str(path), str(path), "bind", read_only=True) for path in _from_host(policy)),
        *(Mount(str(path), str(path), "bind") for path in policy.writable),
    ]
    memory = policy.memory_bytes + len(_SCRATCH) * policy.disk_bytes + PARENT_MEMORY_BYTES
    return {
        "image": image,
        "entrypoint": [*PARENT_COMMAND],
        "command": [f"{_CONTROL_FOLDER}/{_SOCKET}"],
        # As process 1, the parent cannot be killed by its children, and takes them all along.
        "init": False,
        "user": user,
        "working_dir": "/",
        "environment": environment,
        "use_config_proxy": False,  # a proxy's address may hold a password
        "labels": [LABEL],
        "log_config": LogConfig(type="none"),
        "network_mode": "none",
        "ipc_mode": "private",
        "read_only": True,
        "cap_drop": ["ALL"],
        "security_opt": ["no-new-privileges"],
        "mounts": mounts,
        "tmpfs": {
            **dict.fromkeys(_SEALED, "ro,dev,mode=755"),
            **dict.fromkeys(_SCRATCH, f"rw,exec,mode=1777,size={policy.disk_bytes}"),
        },
        "mem_limit": memory,
        "memswap_limit": memory,
        "pids_limit": (
            THREADS_PER_PROCESS * policy.processes + THREADS_PER_CPU * (os.cpu_count() or 1)
        ),
        "device_requests": gpus,
    }


def _from_host(policy: Policy) -> list[Path]:
    """The policy's paths, less the system's: the engine puts the GPU's driver among the image's."""

    def is_the_images(path: Path) -> bool:
        in_system = any(path.is_relative_to(folder) for folder in SYSTEM)
        return in_system and Path("/usr/local") not in path.parents

    # A distribution's Python lies among the system's files, and is picked out from there.
    python = [*_links_from(sys.executable), *map(sysconfig.get_path, ("stdlib", "include"))]
    if sysconfig.get_config_var("Py_ENABLE_SHARED"):
        python.append("{LIBDIR}/{INSTSONAME}".format_map(sysconfig.get_config_vars()))
    others = [*map(Path, (sys.prefix, sys.base_prefix)), *policy.readable]
    return outermost(
        [
            *map(Path, python),
            *policy.package_folders(),
            *(path for path in others if not is_the_images(path.resolve())),
        ]
    )


def _links_from(path: str) -> Iterator[str]:
    """Each step, as from a virtual environment's python to /usr/bin/python3 to python3.11."""
    yield path
    if (link := Path(path)).is_symlink():
        yield from _links_from(os.path.normpath(link.parent / link.readlink()))


@contextmanager
def _listening(folder: Path) -> Iterator[socket.socket]:
    """A socket that is gone before the first child exists, so that only the parent can use it."""
    with ExitStack() as stack:
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        descriptor = os.open(folder, os.O_PATH)
        stack.callback(os.close, descriptor)
        listener.bind(f"/proc/self/fd/{descriptor}/{_SOCKET}")  # a path may have only 107 bytes
        stack.callback((folder / _SOCKET).unlink)
        listener.listen(1)
        yield listener


def _connect() -> "DockerClient":
    import docker

    return docker.from_env()


def _user(client: "DockerClient") -> str:
    """The caller. A rootless engine knows the one who runs it as root."""
    if "name=rootless" in (client.info().get("SecurityOptions") or []):
        return "0:0"
    return f"{os.getuid()}:{os.getgid()}"


def _explain(error: BaseException) -> str:
    """The engine's own words or the first cause, without the HTTP client's wrapping."""
    from docker.errors import APIError

    while not isinstance(error, APIError):
        if (cause := error.__cause__ or error.__context__) is None:
            return str(error)
        error = cause
    return str(error.explanation)
