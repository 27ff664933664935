"""What only a container has. test_sandbox.py holds it to the same rules as the other sandboxes."""

import json
import os
import pickle
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from warpsmith.errors import NoSandbox
from warpsmith.evaluators.sandboxing import kernel_policy
from warpsmith.sandbox.docker import container_settings
from warpsmith.sandbox.isolation import choose_isolation
from warpsmith.sandbox.sandbox import Sandbox

EXAMPLES = Path(__file__).parents[2] / "examples"
OWNER = """
import pickle, sys
from warpsmith.sandbox.sandbox import Sandbox
sandbox = Sandbox(pickle.load(sys.stdin.buffer))
child = sandbox.spawn()
child.channel.send({"code": "while True: pass"})
print("spinning", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def sandbox(engine, policy):
    with closing(Sandbox(policy)) as sandbox:
        yield sandbox


def run(sandbox, code):
    return sandbox.spawn().ask({"code": f"import os, socket, subprocess\n{code}"}, 30)


def containers(engine):
    return engine.api.containers(all=True)


def test_a_child_is_the_caller_without_privileges_or_network(sandbox):
    status = run(sandbox, "result = open('/proc/self/status').read()")["result"]
    facts = {line.split(":")[0]: line.split()[1:2] for line in status.splitlines()}
    assert (facts["Uid"], facts["NoNewPrivs"]) == ([str(os.getuid())], ["1"])
    assert facts["CapEff"] == facts["CapBnd"] == ["0" * 16]
    assert run(sandbox, "result = socket.if_nameindex()") == {"result": [[1, "lo"]]}


def test_a_child_can_write_files_only_where_they_are_cleared_away(sandbox):
    code = """
mounts = [line.split() for line in open('/proc/mounts')]
places = {place for _, place, kind, *_ in mounts if kind not in ('proc', 'devpts', 'mqueue')}
places = {place for place in places if os.path.isdir(place) or os.path.isfile(place)}
result = sorted(place for place in places if os.access(place, os.W_OK))
"""
    assert run(sandbox, code) == {"result": ["/dev/shm", "/scratch"]}


def test_a_user_who_is_not_root_has_scratch_space_that_is_cleared(engine, policy, monkeypatch):
    def another_user(policy, image, folder, user):
        folder.chmod(0o755)
        (folder / "socket").chmod(0o777)
        return container_settings(policy, image, folder, "1234:1234")

    monkeypatch.setattr("warpsmith.sandbox.docker.container_settings", another_user)
    with closing(Sandbox(policy)) as sandbox:
        assert run(sandbox, "os.makedirs('a/b'); os.chmod('a', 0)") == {"result": None}
        assert run(sandbox, "result = [os.getuid(), os.listdir()]") == {"result": [1234, []]}


def test_scratch_space_runs_programs_and_is_limited_as_a_whole(sandbox):
    assert run(sandbox, "result = os.system('cp /bin/true . && ./true')") == {"result": 0}
    assert "refused" in run(sandbox, "for name in 'abc': open(name, 'wb').write(bytes(1 << 23))")


def test_the_engine_limits_memory_and_processes_too(engine, sandbox):
    [container] = engine.containers.list()
    limits = container.attrs["HostConfig"]
    assert limits["Memory"] > sandbox.policy.memory_bytes
    assert limits["PidsLimit"] > sandbox.policy.processes


def test_a_child_cannot_use_the_control_socket(sandbox):
    assert run(sandbox, "result = os.listdir('/control')") == {"result": []}
    assert "refused" in run(sandbox, "socket.socket(socket.AF_UNIX).bind('/control/socket')")
    assert "refused" in run(sandbox, "[os.readlink(f.path) for f in os.scandir('/proc/1/fd')]")
    code = "result = subprocess.getoutput(f'ls -l /proc/{os.getpid()}/fd').count('socket:')"
    assert run(sandbox, code) == {"result": 1}  # its own channel


@pytest.mark.parametrize("loaded", [True, False])
def test_closing_removes_the_container(engine, sandbox, loaded):
    if loaded:
        sandbox.spawn()
    assert len(containers(engine)) == 1
    sandbox.close()
    assert (containers(engine), sandbox.alive) == ([], False)


def test_the_container_goes_when_its_owner_is_killed(engine, policy):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OWNER], bufsize=0, **pipes) as owner:
        owner.stdin.write(pickle.dumps(policy))
        assert owner.stdout.readline() == b"spinning\n"
        assert len(containers(engine)) == 1
        owner.kill()
    deadline = time.monotonic() + 20
    while containers(engine):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_a_container_that_is_killed_is_reported(engine, sandbox):
    sandbox.spawn()
    engine.containers.list()[0].kill()
    with pytest.raises(NoSandbox, match="The sandbox stopped"):
        sandbox.spawn()
    assert not sandbox.alive


def test_a_parent_that_cannot_start_says_why_and_leaves_nothing(engine, policy):
    environment = {**policy.environment, "PYTHONIOENCODING": "nonsense"}
    with pytest.raises(NoSandbox, match="did not start"):
        Sandbox(replace(policy, environment=environment))
    assert containers(engine) == []


def test_a_parent_that_cannot_load_says_why(engine, policy):
    with (
        closing(Sandbox(replace(policy, module="absent"))) as sandbox,
        pytest.raises(NoSandbox, match="No module named 'absent'"),
    ):
        sandbox.spawn()


def test_a_missing_image_is_refused_with_the_cure(engine, monkeypatch):
    monkeypatch.setenv("WARPSMITH_SANDBOX_IMAGE", "localhost/absent")
    with pytest.raises(NoSandbox, match="docker build -t localhost/absent"):
        choose_isolation()


def test_a_missing_engine_is_refused_with_the_cure(monkeypatch, tmp_path):
    monkeypatch.setenv("WARPSMITH_SANDBOX", "docker")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/s")
    with pytest.raises(NoSandbox, match=r"No such file.*DOCKER_HOST"):
        choose_isolation()


def test_the_docker_package_is_needed_only_when_it_is_chosen(monkeypatch):
    code = "import sys, warpsmith.sandbox.sandbox; sys.exit('docker' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    monkeypatch.setitem(sys.modules, "docker.errors", None)
    monkeypatch.setenv("WARPSMITH_SANDBOX", "docker")
    with pytest.raises(NoSandbox, match="pip install docker"):
        choose_isolation()


def test_only_the_evaluators_gpu_is_requested(monkeypatch, tmp_path):
    monkeypatch.setattr("warpsmith.evaluators.sandboxing.first_gpu", lambda: "GPU-1234")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1")
    gpu, cpu = (container_settings(kernel_policy(d), "i", tmp_path, "1:1") for d in ("cuda", "cpu"))
    assert [request["DeviceIDs"] for request in gpu["device_requests"]] == [["GPU-1234"]]
    assert gpu["environment"]["CUDA_VISIBLE_DEVICES"] == "GPU-1234"
    assert cpu["device_requests"] == []


def test_the_system_comes_from_the_image(tmp_path):
    mounts = container_settings(kernel_policy("cpu"), "i", tmp_path, "1:1")["mounts"]
    assert {"/usr", "/lib", "/usr/bin/g++"}.isdisjoint(mount["Target"] for mount in mounts)
    assert all(mount["ReadOnly"] for mount in mounts)


def test_every_link_on_the_way_to_python_is_mounted(monkeypatch, policy, tmp_path):
    steps = [tmp_path / name for name in ("python", "python3", "python3.11")]
    steps[0].symlink_to(steps[1])
    steps[1].symlink_to(steps[2].name)
    steps[2].touch()
    monkeypatch.setattr(sys, "executable", str(steps[0]))
    mounts = container_settings(policy, "i", tmp_path, "1:1")["mounts"]
    assert set(steps) <= {Path(mount["Target"]) for mount in mounts}


def test_check_gives_a_verdict_through_a_container(engine, warpsmith):
    files = EXAMPLES / "swiglu.py", EXAMPLES / "swiglu_cpp.py"
    result = warpsmith("check", *files, "--device", "cpu", "--json")
    assert json.loads(result.stdout)["verdict"] == "correct"
    assert containers(engine) == []
