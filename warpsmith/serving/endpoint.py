"""One engine behind one server."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fastapi import FastAPI

from warpsmith.serving.client import EngineClient, open_engine
from warpsmith.serving.protocol.app import create_app
from warpsmith.serving.server import run_server
from warpsmith.serving.settings import Settings


def serve_model(
    settings: Settings, name: str, host: str, port: int, note: Callable[[str], None]
) -> None:
    """Until a signal comes. Raises EngineFailed if the engine ends first."""
    engine: EngineClient | None = None

    @contextmanager
    def open_app() -> Iterator[FastAPI]:
        nonlocal engine
        with open_engine(settings, note) as engine:
            app = create_app(engine, name)
            gc.freeze()  # a collection that walks all of Transformers would pause every stream
            yield app

    run_server(open_app(), host, port, note, failure=lambda: engine.failure if engine else None)
