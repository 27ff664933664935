"""JSON messages over a Unix socket. Never pickle: the other end may be hostile."""

import json
import select
import socket
import struct
import time
from collections.abc import Sequence
from typing import Any

MAX_MESSAGE_BYTES = 16 << 20
_LENGTH = struct.Struct("!I")

Message = dict[str, Any]


class ChannelClosed(Exception):
    pass


class Garbled(Exception):
    pass


class Channel:
    def __init__(self, connection: socket.socket, takes_files: bool = False) -> None:
        self.connection = connection
        self.files: list[int] = []
        """The descriptors that came with the messages so far."""
        self._takes_files = takes_files
        self._buffer = bytearray()

    def send(self, message: Message, files: Sequence[int] = ()) -> None:
        body = json.dumps(message).encode()
        try:
            socket.send_fds(self.connection, [_LENGTH.pack(len(body))], files, socket.MSG_NOSIGNAL)
            self.connection.sendall(body, socket.MSG_NOSIGNAL)
        except OSError as error:
            raise ChannelClosed from error

    def receive(self) -> Message:
        while (message := self._take()) is None:
            self._read()
        return message

    def poll(self, seconds: float) -> Message | None:
        """The next message, if the whole of it arrives in time."""
        deadline = time.monotonic() + seconds
        waiter = select.poll()
        waiter.register(self.connection, select.POLLIN)
        while (message := self._take()) is None:
            left = deadline - time.monotonic()
            if left <= 0 or not waiter.poll(1000 * left):
                return None
            self._read()
        return message

    def close(self) -> None:
        self.connection.close()

    def _read(self) -> None:
        try:
            data, files, _, _ = socket.recv_fds(self.connection, 1 << 16, 8 * self._takes_files)
        except OSError as error:
            raise ChannelClosed from error
        if not data:
            raise ChannelClosed
        self._buffer += data
        self.files += files

    def _take(self) -> Message | None:
        if len(self._buffer) < _LENGTH.size:
            return None
        end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
        if end > MAX_MESSAGE_BYTES:
            raise Garbled
        if len(self._buffer) < end:
            return None
        body, self._buffer = self._buffer[_LENGTH.size : end], self._buffer[end:]
        try:
            message = json.loads(body)
        except (ValueError, RecursionError) as error:
            raise Garbled from error
        if not isinstance(message, dict):
            raise Garbled
        return message
