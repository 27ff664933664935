"""The long-lived process in a sandbox. It pays for the imports once, and forks a child per job."""

import ctypes
import gc
import os
import resource
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NoReturn

import psutil

from warpsmith.sandbox.channel import Channel, ChannelClosed, Message
from warpsmith.sandbox.landlock import confine

_SET_PDEATHSIG, _SET_DUMPABLE, _SET_CHILD_SUBREAPER = 1, 4, 36
_prctl = ctypes.CDLL(None).prctl


class Parent:
    def __init__(
        self, control: Channel, settings: Message, main: Callable[[Channel], None]
    ) -> None:
        self._control = control
        self._settings = settings
        self._main = main
        self._child = 0
        self._output = -1

    def serve(self) -> None:
        commands = {
            "fork": self._fork,
            "usage": self._usage,
            "reap": self._reap,
            "freeze": self._freeze,
            "thaw": self._thaw,
        }
        try:
            self._control.send({})
            while True:
                self._control.send(commands[self._control.receive()["command"]]())
        except ChannelClosed:
            self._reap()

    def _fork(self) -> Message:
        connection = self._control.files.pop()
        self._output, name = tempfile.mkstemp(dir=self._settings["scratch"][0])
        Path(name).unlink()
        if not (child := os.fork()):
            self._become_child(connection)
        self._child = child
        os.close(connection)
        return {}

    def _become_child(self, connection: int) -> NoReturn:
        try:
            self._control.close()
            os.dup2(self._output, 1)
            os.dup2(self._output, 2)
            os.setsid()
            os.chdir(self._settings["scratch"][0])
            _prctl(_SET_PDEATHSIG, signal.SIGKILL)
            _prctl(_SET_DUMPABLE, 1)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            Path("/proc/self/oom_score_adj").write_text("1000")
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (self._settings["disk_bytes"],) * 2)
            if self._settings["confine"]:
                confine(**self._settings["confine"])
            self._main(Channel(socket.socket(fileno=connection), takes_files=True))
        except ChannelClosed:
            pass  # the judge hung up, and may still read this process's last output
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _usage(self) -> Message:
        family = psutil.Process().children(recursive=True)
        memory = 0
        for process in family:
            with suppress(psutil.Error):
                counters = process.memory_info()
                memory += counters.rss - counters.shared
        ended = os.waitid(os.P_PID, self._child, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return {
            "alive": ended is None,
            "memory_bytes": memory,
            "processes": len(family),
            "disk_bytes": _size_of(self._settings["scratch"][0]),
        }

    def _freeze(self) -> Message:
        frozen: set[psutil.Process] = set()
        # A process may fork just before it stops, so look until nothing new turns up.
        while running := set(psutil.Process().children(recursive=True)) - frozen:
            for process in running:
                with suppress(psutil.Error):
                    process.suspend()
            frozen |= running
        return {}

    def _thaw(self) -> Message:
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                process.resume()
        return {}

    def _reap(self) -> Message:
        """Ends the child and all that it started, and removes every trace of them."""
        if not self._child:
            return {}
        with suppress(ProcessLookupError):
            os.killpg(self._child, signal.SIGKILL)
        os.kill(self._child, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(self._child, 0)[1])
        self._child = 0
        while strays := psutil.Process().children(recursive=True):
            for stray in strays:
                with suppress(psutil.Error):
                    stray.kill()
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
        size, kept = os.fstat(self._output).st_size, self._settings["output_bytes"]
        tail = os.pread(self._output, kept, max(0, size - kept))
        os.close(self._output)
        for folder in self._settings["scratch"]:
            _empty(Path(folder))
        return {"status": status, "output": tail.decode(errors="replace")}


def _size_of(folder: str) -> int:
    """Without namespaces there is no file system of its own to set the limit."""
    total = 0
    for root, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += 512 * Path(root, name).lstat().st_blocks
    return total


def _empty(folder: Path) -> None:
    with suppress(PermissionError):  # in a container it is root's, and no child could lock it
        folder.chmod(0o700)
    for root, names, _ in os.walk(folder):
        for path in (Path(root, name) for name in names):
            if not path.is_symlink():
                path.chmod(0o700)  # a child may have locked its folders
    for entry in folder.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()


def _connect(address: str) -> socket.socket:
    """By an inherited descriptor, or by a path in a container, which inherits none."""
    if address.isdigit():
        return socket.socket(fileno=int(address))
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(address)
    return connection


def main() -> None:
    control = Channel(_connect(sys.argv[1]), takes_files=True)
    settings = control.receive()
    gc.disable()  # the imports leave little to collect, and looking takes a sixth of their time
    module = import_module(settings["module"])
    module.preload()
    _prctl(_SET_DUMPABLE, 0)  # children share this user, and must not reach into this process
    _prctl(_SET_CHILD_SUBREAPER, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.freeze()  # else each child's first collection would copy every page of the imports
    gc.enable()
    Parent(control, settings, module.main).serve()
    os._exit(0)


if __name__ == "__main__":
    main()
