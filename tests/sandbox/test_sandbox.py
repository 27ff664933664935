import json
import os
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from warpsmith.errors import NoSandbox, UnknownName
from warpsmith.sandbox.isolation import choose_isolation
from warpsmith.sandbox.sandbox import ChildEnded, Sandbox

HERE = Path(__file__).parent


@pytest.fixture(params=["bubblewrap", "landlock", "docker"])
def sandbox(request, monkeypatch, policy):
    monkeypatch.setenv("WARPSMITH_SANDBOX", request.param)
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-candidates")
    if request.param == "docker":
        request.getfixturevalue("engine")
    else:
        try:
            choose_isolation()
        except NoSandbox as error:
            pytest.skip(str(error))
    with closing(Sandbox(policy)) as sandbox:
        yield sandbox


def run(sandbox, code, seconds=30):
    return sandbox.spawn().ask({"code": f"import os, socket, subprocess\n{code}"}, seconds)


def test_code_runs_and_can_use_its_scratch_folder_and_programs(sandbox):
    code = "open('a', 'w').write('hi'); result = subprocess.getoutput('cat $TMPDIR/a')"
    assert run(sandbox, code) == {"result": "hi"}


def test_the_next_child_finds_nothing_of_the_last(sandbox):
    run(sandbox, "os.makedirs('a/b'); os.chmod('a', 0); os.left = 1")
    assert run(sandbox, "result = [os.listdir(), hasattr(os, 'left')]") == {"result": [[], False]}


def test_the_owners_files_can_be_neither_read_nor_changed(sandbox, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("private")
    mode = secret.stat().st_mode
    for action in (
        "open(PATH).read()",
        "open(PATH, 'w')",
        "os.remove(PATH)",
        "os.truncate(PATH, 0)",
    ):
        assert "refused" in run(sandbox, action.replace("PATH", repr(str(secret))))
    run(sandbox, f"os.chmod({str(secret)!r}, 0)")
    assert (secret.read_text(), secret.stat().st_mode) == ("private", mode)


def test_what_is_visible_is_read_only(sandbox):
    assert "refused" in run(sandbox, f"open({str(HERE / 'guest.py')!r}, 'a')")


def test_no_key_is_in_the_environment(sandbox):
    assert "not-for-candidates" not in run(sandbox, "result = str(os.environ)")["result"]


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_the_owners_sockets_are_out_of_reach(sandbox, tmp_path_factory, family, kind):
    with socket.socket(family, kind) as server:
        path = str(tmp_path_factory.mktemp("s") / "s")
        server.bind(("127.0.0.1", 0) if family == socket.AF_INET else path)
        if kind == socket.SOCK_STREAM:
            server.listen()
        action = "connect(" if kind == socket.SOCK_STREAM else "sendto(b'x', "
        run(sandbox, f"socket.socket({family:d}, {kind:d}).{action}{server.getsockname()!r})")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept() if kind == socket.SOCK_STREAM else server.recv(1)


def test_other_processes_can_be_neither_signalled_nor_read(sandbox):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        assert "refused" in run(sandbox, f"os.kill({other.pid}, 9)")
        assert "refused" in run(sandbox, f"open('/proc/{other.pid}/environ').read()")
        other.communicate(b"\n")
    assert other.returncode == 0


def test_a_child_can_neither_kill_nor_read_its_parent(sandbox):
    run(sandbox, "os.kill(os.getppid(), 9)")
    assert "refused" in run(sandbox, "open(f'/proc/{os.getppid()}/mem', 'rb')")


@pytest.mark.parametrize(
    ("code", "cause", "words"),
    [
        ("while True: pass", "time", "ran out of time"),
        ("hoard = b'x' * (1 << 29)\nwhile True: pass", "memory", "0.2 GiB"),
        ("os.system('sleep 60 | ' * 12 + 'true')", "processes", "more than 8"),
        ("os._exit(7)", "exit", "status 7"),
        ("import ctypes; ctypes.string_at(0)", "exit", "Segmentation fault"),
        ("channel.connection.sendall(b'nonsense')", "garbled", "wrote to the connection"),
    ],
)
def test_a_child_that_ends_says_why_and_spoils_nothing(sandbox, code, cause, words):
    with pytest.raises(ChildEnded, match=words) as caught:
        run(sandbox, f"print('last words')\n{code}", seconds=0.5 if cause == "time" else 30)
    assert (caught.value.cause, caught.value.output) == (cause, "last words\n")
    assert run(sandbox, "result = 1") == {"result": 1}


def test_a_file_cannot_outgrow_the_limit(sandbox):
    assert "refused" in run(sandbox, "open('big', 'wb').write(bytes(1 << 25))")


def test_many_files_cannot_outgrow_it_either(sandbox):
    code = "for n in range(8): open(str(n), 'wb').write(bytes(1 << 22))\nimport time; time.sleep(9)"
    try:
        assert "refused" in run(sandbox, code)
    except ChildEnded as ended:  # without a file system of its own, the owner has to look
        assert ended.cause == "disk"


def test_closing_ends_even_detached_processes(sandbox):
    sleep = ["sleep", f"600.{os.getpid()}"]
    run(sandbox, f"subprocess.Popen({sleep}, start_new_session=True)")
    # Found by its words, since a container's processes do not descend from this one.
    [sleeper] = [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == sleep]
    family = [sleeper, *sleeper.parents()[:2]]
    sandbox.close()
    assert psutil.wait_procs(family, timeout=5)[1] == []


def test_an_unknown_sandbox_is_refused_with_the_known_ones(monkeypatch):
    monkeypatch.setenv("WARPSMITH_SANDBOX", "jail")
    with pytest.raises(UnknownName, match="bubblewrap"):
        choose_isolation()


def test_a_sandbox_that_is_not_installed_is_refused_with_the_cure(monkeypatch):
    monkeypatch.setenv("WARPSMITH_SANDBOX", "bubblewrap")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(NoSandbox, match="apt install bubblewrap"):
        choose_isolation()


def test_without_a_sandbox_the_refusal_names_the_ways_out_and_takes_neither(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr("warpsmith.sandbox.seccomp.is_installed", lambda: False)
    with pytest.raises(NoSandbox, match=r"WARPSMITH_SANDBOX=docker.*WARPSMITH_SANDBOX=none"):
        choose_isolation()


def test_none_isolates_nothing_and_keeps_the_limits(monkeypatch, policy, tmp_path):
    monkeypatch.setenv("WARPSMITH_SANDBOX", "none")
    with closing(Sandbox(policy)) as sandbox:
        run(sandbox, f"os.mkdir({str(tmp_path / 'made')!r})")
        with pytest.raises(ChildEnded, match="ran out of time"):
            run(sandbox, "while True: pass", seconds=0.3)
    assert (tmp_path / "made").is_dir()


def test_doctor_says_when_candidates_are_not_isolated(warpsmith):
    findings = json.loads(warpsmith("doctor", "--json", WARPSMITH_SANDBOX="none").stdout)
    [finding] = [each for each in findings if each["name"] == "sandbox"]
    assert finding["state"] == "absent"
    assert "Candidates are not isolated" in finding["detail"]


def test_a_frozen_child_answers_only_once_it_is_thawed(sandbox):
    child = sandbox.spawn()
    with child.frozen():
        child.channel.send({"code": "result = 1"})
        assert child.channel.poll(0.3) is None
    assert child.channel.receive() == {"result": 1}
