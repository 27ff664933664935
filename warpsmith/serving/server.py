"""Runs an ASGI application on a port, until a signal says to stop."""

import asyncio
import ipaddress
import logging
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from warpsmith.errors import BadInput, WarpsmithError
from warpsmith.serving.access import KEYS, api_keys

FINISH_SECONDS = 300  # so that a client which has stopped reading cannot keep the server forever
KEEP_ALIVE_SECONDS = 75  # longer than clients keep a connection, so none sends into a closing one


def run_server(
    app: ASGIApp | AbstractContextManager[ASGIApp],
    host: str,
    port: int,
    note: Callable[[str], None],
    failure: Callable[[], WarpsmithError | None] = lambda: None,
    has_own_access: bool = False,
) -> None:
    """An app that is slow to make comes as a context manager, entered once the port is ours.

    SIGINT and SIGTERM let the requests finish. So does an error from `failure`, which is then
    raised.
    """
    is_guarded = has_own_access or bool(api_keys())
    with _listen(host, port) as listener, _terminating_like_an_interrupt():
        address, port = listener.getsockname()[:2]
        if not (is_guarded or ipaddress.ip_address(address).is_loopback):
            note(f"Warning: anyone who can reach {address} may use this server. Set {KEYS}.")
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        with app if isinstance(app, AbstractContextManager) else nullcontext(app) as opened:
            server = _Server(opened, lambda: note(f"Serving on {url}"), failure)
            server.run([listener])
            if error := failure():
                raise error


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "That is no host's name"
        raise BadInput(
            f"Cannot listen on {host}, port {port}: {str(reason).partition(' (')[0]}. "
            "Give another --host or --port; --port 0 takes a free one."
        ) from error
    # Connections inherit it. Without it, a small event waits up to 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def _terminating_like_an_interrupt() -> Iterator[None]:
    """While the app opens or closes, SIGTERM would otherwise leave its processes behind."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


class _Server(uvicorn.Server):
    def __init__(
        self, app: ASGIApp, announce: Callable[[], None], failure: Callable[[], object]
    ) -> None:
        config = uvicorn.Config(
            app,
            ws="none",
            log_config=None,  # the process's own handlers take its warnings
            log_level="warning",
            access_log=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=FINISH_SECONDS,
        )
        super().__init__(config)
        self._announce, self._failure = announce, failure

    async def main_loop(self) -> None:
        self._announce()
        await super().main_loop()

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or bool(self._failure())

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Uvicorn's own would raise the signal again, so that no stop would count as a success."""
        if self.should_exit and sig == signal.SIGINT:
            logging.getLogger("uvicorn.error").disabled = True  # a traceback for each request
            # Raised here, it might land inside a request, where uvicorn would catch it.
            asyncio.get_running_loop().call_soon_threadsafe(signal.default_int_handler, sig, frame)
        self.should_exit = True
