"""A server's handle on its engine. The engine has its own process, so neither waits for the GIL."""

import asyncio
import itertools
import queue
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection

from warpsmith.errors import BadInput, EngineFailed, Overloaded, WarpsmithError
from warpsmith.serving.messages import (
    MOST_LOGPROBS,
    Cancel,
    Generation,
    Limits,
    Note,
    Report,
    Status,
    Submit,
    Token,
)
from warpsmith.serving.settings import Settings

STOP_SECONDS = 10


class Stream:
    """Yields the tokens that have come since the last time, so a slow reader gets more at once."""

    def __init__(self, release: Callable[[bool], None]) -> None:
        self.loop = asyncio.get_running_loop()
        self._release = release
        self._tokens: list[Token] = []
        self._arrived = asyncio.Event()
        self._error: EngineFailed | None = None
        self._is_finished = self._is_closed = False

    def __aiter__(self) -> "Stream":
        return self

    async def __anext__(self) -> list[Token]:
        while not self._tokens:
            if self._is_finished or self._is_closed:
                raise StopAsyncIteration
            if self._error:
                raise self._error
            self._arrived.clear()
            await self._arrived.wait()
        tokens, self._tokens = self._tokens, []
        return tokens

    def close(self) -> None:
        """Frees its place, and cancels it if it is unfinished. Every stream must be closed."""
        if not self._is_closed:
            self._is_closed = True
            self._arrived.set()
            self._release(self._is_finished)

    def take(self, news: Token | EngineFailed) -> None:
        if isinstance(news, Token):
            self._tokens.append(news)
            self._is_finished = news.finish is not None
        else:
            self._error = news
        self._arrived.set()


class EngineClient:
    def __init__(
        self, connection: Connection, settings: Settings, note: Callable[[str], None]
    ) -> None:
        """Waits until the engine is ready."""
        self.settings = settings
        self.status = Status()
        self.failure: EngineFailed | None = None
        """Once set, the engine is gone for good."""
        self._connection = connection
        self._note = note
        self._streams: dict[int, Stream] = {}
        self._keys = itertools.count()
        self._outbox: queue.SimpleQueue[Submit | Cancel | None] = queue.SimpleQueue()
        connection.send(settings)
        while not isinstance(message := self._receive(), Limits):
            continue
        self.limits = message
        for work in (self._read, self._write):
            threading.Thread(target=work, daemon=True).start()

    def submit(self, generation: Generation) -> Stream:
        """Within an event loop. Raises Overloaded, EngineFailed, or BadInput beyond the limits."""
        self._require_possible(generation)
        if len(self._streams) >= self.settings.max_batch + self.settings.max_queue:
            raise Overloaded("The queue is full. Try again later.")
        key = next(self._keys)

        def release(is_finished: bool) -> None:
            del self._streams[key]
            if not is_finished:
                self._outbox.put(Cancel(key))

        self._streams[key] = stream = Stream(release)
        if self.failure:  # checked last, so that no stream can miss it
            stream.close()
            raise self.failure
        self._outbox.put(Submit(key, generation))
        return stream

    def close(self) -> None:
        self._outbox.put(None)

    def _require_possible(self, generation: Generation) -> None:
        prompt, most, limits = generation.prompt, generation.max_tokens, self.limits
        if not prompt or min(prompt) < 0 or max(prompt) >= limits.vocabulary:
            raise BadInput(f"A prompt needs one token or more, from 0 to {limits.vocabulary - 1}.")
        if not 0 < most <= limits.max_context - len(prompt):
            raise BadInput(
                f"The context holds {limits.max_context} tokens, and the request has {len(prompt)} "
                f"of prompt and up to {most} of answer. Shorten either."
            )
        if not 0 <= (generation.logprobs or 0) <= MOST_LOGPROBS:
            raise BadInput(f"Ask for up to {MOST_LOGPROBS} log-probabilities.")

    def _receive(self) -> Limits | None:
        try:
            message = self._connection.recv()
        except (EOFError, OSError):
            raise EngineFailed("The engine's process has ended. Its output says why.") from None
        if isinstance(message, WarpsmithError):
            raise message
        if isinstance(message, Note):
            self._note(message.text)
        elif isinstance(message, Report):
            self.status = message.status
            self._hand_out(message.tokens)
        return message if isinstance(message, Limits) else None

    def _hand_out(self, news: list[tuple[int, Token]] | list[tuple[int, EngineFailed]]) -> None:
        """With one wake-up of each loop for a whole step."""
        by_loop: dict[asyncio.AbstractEventLoop, list[tuple[Stream, Token | EngineFailed]]] = {}
        for key, each in news:
            if stream := self._streams.get(key):
                by_loop.setdefault(stream.loop, []).append((stream, each))
        for loop, pairs in by_loop.items():
            with suppress(RuntimeError):  # that loop has been closed
                loop.call_soon_threadsafe(_deliver, pairs)

    def _read(self) -> None:
        try:
            while True:
                self._receive()
        except WarpsmithError as error:
            self.failure = failure = EngineFailed(str(error))
            self._hand_out([(key, failure) for key in list(self._streams)])

    def _write(self) -> None:
        """A long prompt can fill the socket while the engine is busy, and no loop may wait."""
        with suppress(OSError):
            while message := self._outbox.get():
                self._connection.send(message)
            self._connection.send(None)


def _deliver(pairs: list[tuple[Stream, Token | EngineFailed]]) -> None:
    for stream, news in pairs:
        stream.take(news)


@contextmanager
def open_engine(settings: Settings, note: Callable[[str], None]) -> Iterator[EngineClient]:
    """It also ends by itself if this process dies."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "warpsmith.serving.engine", str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=2,
            process_group=0,  # Ctrl-C is for the server, which lets its requests finish
        )
    client = None
    try:
        yield (client := EngineClient(Connection(ours.detach()), settings, note))
    finally:
        if client:
            client.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(STOP_SECONDS)
        process.kill()
        process.wait()
