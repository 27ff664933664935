"""One replica: an engine and the protocol's app, inside an actor of Ray Serve."""

import asyncio
import gc
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import ExitStack
from typing import Any

from starlette.types import Message, Scope

from warpsmith.errors import WarpsmithError
from warpsmith.serving.access import KEYS
from warpsmith.serving.client import open_engine
from warpsmith.serving.settings import Settings


class Replica:
    def __init__(
        self,
        settings: Settings,
        name: str,
        environment: Mapping[str, str | None],
        is_private: bool,
        note: Callable[[str], None],
    ) -> None:
        self._stack = ExitStack()
        # The proxy has checked the key, and does not pass it on.
        for variable, value in {**environment, KEYS: None}.items():
            os.environ.pop(variable, None)
            if value is not None:
                os.environ[variable] = value
        if is_private:
            _keep_to_loopback()
        from ray import serve

        # After the environment is set, since Transformers finds its cache on import.
        from warpsmith.serving.protocol.app import create_app

        context = serve.get_replica_context()
        self._id = context.replica_id.unique_id
        self._refusal: WarpsmithError | None = None
        self._note = note
        self._answering: set[asyncio.Future[None]] = set()
        try:
            with ExitStack() as stack:
                self._engine = stack.enter_context(open_engine(settings, note))
                self._app = create_app(self._engine, name)
                self._stack = stack.pop_all()
        except WarpsmithError as error:
            if serve.status().applications[context.app_name].status != "DEPLOYING":
                raise  # a replacement, which Serve tries again
            self._refusal = error
            return
        gc.freeze()  # a collection that walks all of Transformers would pause every stream
        note(f"Replica {self._id} is ready.")

    async def refusal(self) -> WarpsmithError | None:
        """Why it did not start. Of an error that is raised, Serve keeps only a traceback's text."""
        return self._refusal

    async def answer(self, scope: Scope, body: bytes) -> AsyncIterator[list[Message]]:
        """An empty list to say that it has begun, and then what the app sent since the last."""
        asked: list[Message] = [{"type": "http.request", "body": body}]
        sent: list[Message] = []
        has_news, has_left = asyncio.Event(), asyncio.Event()

        async def receive() -> Message:
            if asked:
                return asked.pop()
            await has_left.wait()
            return {"type": "http.disconnect"}

        async def send(message: Message) -> None:
            sent.append(message)
            has_news.set()

        app = asyncio.ensure_future(self._app(scope, receive, send))
        self._answering.add(app)  # it outlives this call when the client leaves
        app.add_done_callback(self._answering.discard)
        app.add_done_callback(lambda _: has_news.set())
        try:
            yield []
            while sent or not app.done():
                if not sent:
                    await has_news.wait()
                has_news.clear()
                await self.check_health()
                if sent:
                    news, sent = sent, []
                    yield news
            app.result()
        finally:
            has_left.set()

    async def metrics(self) -> tuple[str, str]:
        scope = {"type": "http", "method": "GET", "path": "/metrics"}
        answer = self.answer(scope | {"headers": [], "query_string": b""}, b"")
        parts = [each.get("body", b"") async for news in answer for each in news]
        return self._id, b"".join(parts).decode()

    async def check_health(self) -> None:
        """Serve would send requests here until three checks had failed, but not to a dead actor."""
        if not self._refusal and (failure := self._engine.failure):
            self._note(f"Replica {self._id} is being replaced. {failure}")
            os._exit(failure.exit_status)

    def __del__(self) -> None:
        self._stack.close()


def _keep_to_loopback() -> None:
    """Each replica opens a gRPC port on every interface, and Serve has no setting for that."""
    from ray.serve._private import replica

    module: Any = replica
    add_port = module.add_port_to_grpc_server
    module.add_port_to_grpc_server = lambda server, _: add_port(server, "127.0.0.1:0")
