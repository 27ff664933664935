"""A sandbox as its owner sees it: one child at a time, each as fresh as the first."""

import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal, NoReturn

from warpsmith.errors import NoSandbox
from warpsmith.sandbox.channel import Channel, ChannelClosed, Garbled, Message
from warpsmith.sandbox.isolation import choose_isolation
from warpsmith.sandbox.launch import last_words
from warpsmith.sandbox.policy import Policy

PARENT_PATIENCE_SECONDS = 300  # importing torch from a cold network disk can take minutes
WATCH_SECONDS = 0.2  # a child cannot fill more than about a gigabyte between two looks
EXIT_GRACE_SECONDS, FINISH_SECONDS = 1.0, 20.0

Cause = Literal["time", "memory", "processes", "disk", "exit", "garbled"]


class ChildEnded(Exception):
    """The child ended, or was ended for passing a limit."""

    def __init__(self, cause: Cause, description: str, output: str) -> None:
        super().__init__(description)
        self.cause = cause
        self.output = output


class Sandbox:
    """Starts loading at once and in the background. The first spawn() waits for that."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        isolation = choose_isolation()
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="warpsmith-"))
            self._log = stack.enter_context(tempfile.TemporaryFile())
            launch = isolation.launch(policy, Path(folder), self._log)
            self._process = launch.process
            self._control = Channel(stack.enter_context(launch.control))
            self._control.send(
                {
                    "module": policy.module,
                    "scratch": launch.scratch,
                    "confine": launch.confine,
                    "disk_bytes": policy.disk_bytes,
                    "output_bytes": policy.output_bytes,
                }
            )
            self._resources = stack.pop_all()
        self._loaded = False
        self._child: Child | None = None

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def wait_until_loaded(self) -> None:
        if not self._loaded:
            self._answer()
            self._loaded = True

    def spawn(self) -> "Child":
        """Ends the last child, and forks a new one."""
        self.wait_until_loaded()
        if self._child:
            self._child.close()
        ours, theirs = socket.socketpair()
        with theirs:
            self.command("fork", [theirs.fileno()])
        self._child = Child(self, ours)
        return self._child

    def command(self, name: str, files: Sequence[int] = ()) -> Message:
        with suppress(ChannelClosed):  # the missing answer reports it
            self._control.send({"command": name}, files)
        return self._answer()

    def kill(self) -> None:
        """May be called from another thread than the one that is using it."""
        self._process.kill()

    def close(self) -> None:
        self._control.close()
        if self._child:
            self._child.channel.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(10 if self._loaded else 0)  # it ends its child first
        self._process.kill()
        self._process.wait()
        self._resources.close()

    def _answer(self) -> Message:
        with suppress(ChannelClosed):
            if (answer := self._control.poll(PARENT_PATIENCE_SECONDS)) is not None:
                return answer
        self._process.kill()
        self._process.wait()
        raise NoSandbox(
            f"The sandbox stopped: {last_words(self._log) or 'it was killed'}. "
            "Run `warpsmith doctor` to see what it lacks."
        )


class Child:
    def __init__(self, sandbox: Sandbox, connection: socket.socket) -> None:
        self.channel = Channel(connection)
        self.alive = True
        self._sandbox = sandbox
        self._unread = 0

    def tell(self, message: Message) -> None:
        """Does not wait. The next ask() drops the reply, or reports that the child has ended."""
        with suppress(ChannelClosed):
            self.channel.send(message)
        self._unread += 1

    def ask(self, message: Message, seconds: float, files: Sequence[int] = ()) -> Message:
        """Sends a message and waits for the reply, while it holds the child to its limits."""
        deadline = time.monotonic() + seconds
        try:
            self.channel.connection.settimeout(max(seconds, WATCH_SECONDS))
            self.channel.send(message, files)
            while (reply := self.channel.poll(WATCH_SECONDS)) is None or self._unread:
                self._unread -= reply is not None
                self._watch(deadline)
        except ChannelClosed:
            self._report_exit()
        except Garbled:
            self._end("garbled", "wrote to the connection with its owner")
        return reply

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Meanwhile, neither the child nor anything that it started gets to run."""
        self._sandbox.command("freeze")
        try:
            yield
        finally:
            self._sandbox.command("thaw")

    def finish(self) -> str:
        """Hangs up, lets it exit by itself, and gives the end of its output."""
        self.channel.close()
        return str(self._wait_for_exit(FINISH_SECONDS).get("output", ""))

    def close(self) -> Message:
        if not self.alive:
            return {}
        self.alive = False
        self.channel.close()
        return self._sandbox.command("reap") if self._sandbox.alive else {}

    def _watch(self, deadline: float) -> None:
        usage, policy = self._sandbox.command("usage"), self._sandbox.policy
        if not usage["alive"]:
            self._report_exit()
        if usage["processes"] > policy.processes:
            self._end("processes", f"started more than {policy.processes} processes")
        if usage["memory_bytes"] > policy.memory_bytes:
            self._end("memory", f"used more than {policy.memory_bytes / 2**30:.1f} GiB of memory")
        if usage["disk_bytes"] > policy.disk_bytes:
            self._end("disk", f"wrote more than {policy.disk_bytes / 2**30:.1f} GiB of files")
        if time.monotonic() > deadline:
            self._end("time", "ran out of time")

    def _wait_for_exit(self, seconds: float) -> Message:
        deadline = time.monotonic() + seconds
        while (
            self.alive and self._sandbox.command("usage")["alive"] and time.monotonic() < deadline
        ):
            time.sleep(0.01)
        return self.close()

    def _report_exit(self) -> NoReturn:
        ending = self._wait_for_exit(EXIT_GRACE_SECONDS)
        status = ending["status"]
        how = f"exited with status {status}"
        if status < 0:
            how = f"was ended by signal {-status} ({signal.strsignal(-status)})"
        raise ChildEnded("exit", how, ending["output"])

    def _end(self, cause: Cause, description: str) -> NoReturn:
        raise ChildEnded(cause, description, self.close()["output"])
