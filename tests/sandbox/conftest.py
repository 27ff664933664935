import os
import shutil
import subprocess
import tarfile
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from warpsmith.sandbox.docker import DEFAULT_IMAGE
from warpsmith.sandbox.policy import Policy

HERE = Path(__file__).parent
# Settings that need neither systemd nor overlayfs, nor the right to raise a limit.
# The image is all but empty, since vfs copies it for each container. The engine lends it /usr.
ENGINE_SETTINGS = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
volumes = ["/usr:/usr:ro"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
"""


@pytest.fixture
def policy():
    policy = Policy(
        "guest", readable=(HERE,), memory_bytes=1 << 28, disk_bytes=1 << 24, processes=8
    )
    path = os.pathsep.join(map(str, [HERE, *policy.import_path()]))
    return replace(policy, environment={"PYTHONPATH": path})


@pytest.fixture(scope="session")
def podman():
    """The address of an engine that has storage of its own, with the default image in it."""
    if not (shutil.which("podman") and shutil.which("runc")):
        pytest.skip("needs podman and runc")
    if os.getuid():
        pytest.skip("needs root: podman cannot map users inside the tests' user namespace")
    # Not under pytest's folder, since podman allows its run root only 50 characters.
    with tempfile.TemporaryDirectory(prefix="podman-") as name:
        folder = Path(name)
        (folder / "containers.conf").write_text(ENGINE_SETTINGS)
        environment = {**os.environ, "CONTAINERS_CONF": str(folder / "containers.conf")}
        command = ["podman", "--storage-driver=vfs"]
        command += [f"--{part}={folder / part}" for part in ("root", "runroot", "tmpdir")]
        with tarfile.open(folder / "image.tar", "w") as image:
            for path in map(Path, ("/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives")):
                if path.exists():
                    image.add(path)
        importing = [*command, "import", "--quiet", folder / "image.tar", DEFAULT_IMAGE]
        subprocess.run(importing, env=environment, check=True)
        address = f"unix://{folder}/socket"
        serving = [*command, "system", "service", "--time=0", address]
        with subprocess.Popen(serving, env=environment) as service:
            try:
                while not (folder / "socket").exists():
                    assert service.poll() is None
                    time.sleep(0.05)
                yield address
            finally:
                subprocess.run([*command, "rm", "--all", "--force", "--time=0"], env=environment)
                service.terminate()


@pytest.fixture
def engine(podman, monkeypatch):
    """Chooses the Docker sandbox, and gives a client of its engine."""
    import docker

    for name in ("DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DOCKER_HOST", podman)
    monkeypatch.setenv("WARPSMITH_SANDBOX", "docker")
    with closing(docker.from_env()) as client:
        yield client
