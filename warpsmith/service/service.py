"""One process of the service: the HTTP server, with the runner and the webhooks beside it."""

import gc
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from fastapi import FastAPI

from warpsmith.errors import InfraError, ServiceFailed
from warpsmith.home import home
from warpsmith.service.app import create_app
from warpsmith.service.child import preload
from warpsmith.service.logs import log_as_json
from warpsmith.service.runner import JobRunner
from warpsmith.service.webhooks import send_notice
from warpsmith.serving.server import run_server
from warpsmith.storage.database import Database
from warpsmith.storage.tokens import first_token

TICK_SECONDS = 0.5
JOBS_ON_A_CLUSTER = 4  # each has a process here, of about 500 MB
_log = logging.getLogger(__name__)


class Loop(threading.Thread):
    """Repeats a step. It outlasts a failure of the machinery, and any other ends the service."""

    def __init__(self, name: str, step: Callable[[], None]) -> None:
        super().__init__(name=name, daemon=True)
        self.failure: ServiceFailed | None = None
        self._step, self._stopping = step, threading.Event()

    def run(self) -> None:
        trouble = ""
        while not self._stopping.wait(TICK_SECONDS):
            try:
                self._step()
                if trouble:
                    _log.info("It works again", extra={"part": self.name})
                trouble = ""
            except InfraError as error:
                if str(error) != trouble:
                    _log.error("A step failed", extra={"part": self.name, "reason": error})
                trouble = str(error)
            except Exception as error:
                _log.exception("A fault in warpsmith", extra={"part": self.name})
                self.failure = ServiceFailed(f"The {self.name} met a fault: {error!r}. Restart it.")
                return

    def close(self) -> None:
        self._stopping.set()
        self.join()


def run_service(host: str, port: int, jobs: int | None, note: Callable[[str], None]) -> None:
    log_as_json()
    os.environ["WARPSMITH_HOME"] = str(home())  # a job changes its working folder
    os.environ["PYTHONSAFEPATH"] = "1"  # or a random.py in this folder would stop every child
    has_cluster, loops = bool(os.environ.get("RAY_ADDRESS")), list[Loop]()
    # The embedded Ray must be imported after its settings are made.
    preload("torch", "warpsmith.service.job", *["ray"] * has_cluster)
    slots = (JOBS_ON_A_CLUSTER if has_cluster else 1) if jobs is None else jobs

    def repeat(stack: ExitStack, name: str, step: Callable[[], None]) -> None:
        loops.append(loop := Loop(name, step))
        loop.start()
        stack.callback(loop.close)

    @contextmanager
    def opened() -> Iterator[FastAPI]:
        with ExitStack() as stack:
            database = stack.enter_context(closing(Database()))
            app = create_app(database, host)
            if secret := first_token(database):
                note(f"The first token, which may write, is shown only now: {secret}")
            repeat(stack, "webhooks", partial(send_notice, database))
            if slots:
                runner = stack.enter_context(closing(JobRunner(database, slots)))
                repeat(stack, "runner", runner.tick)
            _log.info("Started", extra={"database": database.location, "jobs": slots})
            gc.freeze()  # or a collection that walks all the modules adds 100 ms to a request
            yield app
            _log.info("Stopping")
        _log.info("Stopped")

    def failure() -> ServiceFailed | None:
        return next((loop.failure for loop in loops if loop.failure), None)

    run_server(opened(), host, port, note, failure, has_own_access=True)
