"""The desk as a Model Context Protocol server, on standard input and output."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Annotated, Any, TypeVar

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import Field

from warpsmith.agent.desk import Desk, Judgement
from warpsmith.context.source import ContextSource
from warpsmith.context.text import MAX_BYTES
from warpsmith.context.variant import Variant
from warpsmith.errors import BadInput, WarpsmithError
from warpsmith.evaluators.device import DeviceType
from warpsmith.kernels.catalog import read_target
from warpsmith.storage.database import Database
from warpsmith.storage.records import Attempt
from warpsmith.workers.workers import open_workers

T = TypeVar("T")
PULSE_SECONDS = 5  # a client that hears nothing gives up on a call
INSTRUCTIONS = (
    "Makes a PyTorch op faster. Call `brief` for a target, write one Python file by its rules, "
    "`submit` it, and improve it from the feedback. A candidate that wins is released, and "
    "`warpsmith export` then writes it as a file. A first call can take minutes."
)

Target = Annotated[
    str, Field(description="A built-in op, or the path of a context file or KernelBench problem.")
]


class Status:
    """The judge's progress, as the line that the client is sent."""

    def __init__(self) -> None:
        self.line = "Starting the sandbox"

    def doing(self, activity: str) -> None:
        self.line = activity

    def note(self, text: str) -> None: ...

    def judged(self, attempt: Attempt) -> None: ...


class Tools:
    def __init__(
        self, targets: Sequence[str], device: DeviceType | None, variant: Variant, timeout: float
    ) -> None:
        """Named targets are read now, so that an agent cannot change what it is judged by."""
        self._given = {_spelled(target): read_target(target, variant) for target in targets}
        self._device, self._variant, self._timeout = device, variant, timeout
        self._status = Status()
        self._desk: Desk | None = None
        self._resources = ExitStack()
        self._thread = ThreadPoolExecutor(1)  # a sandbox ends with the thread that started it

    async def brief(self, target: Target, context: Context[Any]) -> str:
        """The rules, the op, the device, the times to beat, and what has been tried so far."""
        return await self._at_desk(target, context, Desk.brief)

    async def submit(
        self,
        target: Target,
        source: Annotated[str, Field(description="A whole Python file that defines run().")],
        context: Context[Any],
    ) -> Judgement:
        """Verifies, tunes and times a candidate. The same source again gets the same answer."""
        if "\0" in source or len(source) > MAX_BYTES:
            raise ToolError(f"The source must be Python text of up to {MAX_BYTES >> 20} MiB.")
        return await self._at_desk(target, context, lambda desk, task: desk.submit(task, source))

    async def feedback(self, target: Target, name: str, context: Context[Any]) -> Judgement:
        """The verdict, times and bottleneck of a candidate that `brief` or `submit` has named."""
        return await self._at_desk(target, context, lambda desk, task: desk.feedback(task, name))

    def serve(self) -> None:
        given = f" The targets are {', '.join(self._given)}." if self._given else ""
        server = MCPServer(
            "warpsmith", instructions=INSTRUCTIONS + given, version=version("warpsmith")
        )
        server.add_tool(self.brief, structured_output=False)
        server.add_tool(self.submit)
        server.add_tool(self.feedback)
        try:
            server.run()
        finally:
            self._thread.submit(self._resources.close).result()
            self._thread.shutdown()

    async def _at_desk(
        self, target: str, context: Context[Any], work: Callable[[Desk, ContextSource], T]
    ) -> T:
        def job() -> T:
            source = self._read(target)
            return work(self._opened(), source)

        future = asyncio.wrap_future(self._thread.submit(job))
        pulses = count(1)
        while not (await asyncio.wait([future], timeout=PULSE_SECONDS))[0]:
            await context.report_progress(next(pulses), message=self._status.line)
        try:
            return future.result()
        except WarpsmithError as error:
            raise ToolError(str(error)) from error

    def _read(self, target: str) -> ContextSource:
        if not self._given:
            return read_target(target, self._variant)
        if _spelled(target) not in self._given:
            raise BadInput(f"This server was started for {', '.join(self._given)} alone.")
        return self._given[_spelled(target)]

    def _opened(self) -> Desk:
        if not self._desk:
            with ExitStack() as stack:
                database = stack.enter_context(closing(Database()))
                workers = stack.enter_context(open_workers(self._device, one_is_enough=True))
                desk = Desk("mcp", database, workers, self._status, self._timeout)
                self._desk = stack.enter_context(closing(desk))
                self._resources.push(stack.pop_all())
        return self._desk


def _spelled(target: str) -> str:
    return str(Path(target).absolute()) if target.endswith(".py") else target
