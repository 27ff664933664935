"""The routes of `warpsmith serve-ops`."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any

import torch
from fastapi import FastAPI, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from warpsmith.context.tensor import Integers, dtype_name
from warpsmith.context.text import summary
from warpsmith.errors import EngineFailed, Overloaded, UnknownName, suggestion
from warpsmith.evaluators.device import DeviceType
from warpsmith.evaluators.machine import resolve_device_type
from warpsmith.serving.access import guarded_app, response_to
from warpsmith.serving.op_endpoint.limits import Limits
from warpsmith.serving.op_endpoint.op import Answer, Op
from warpsmith.serving.op_endpoint.shelf import Shelf
from warpsmith.serving.op_endpoint.tensors import LONGEST_NAME
from warpsmith.serving.server import run_server
from warpsmith.shipping.export import kernel_name, rule_of
from warpsmith.storage.database import Database

MEDIA_TYPE = "application/octet-stream"
_TENSORS = {"content": {MEDIA_TYPE: {"schema": {"type": "string", "format": "binary"}}}}


def serve_ops(
    names: Sequence[str],
    pins: Mapping[str, int],
    device_type: DeviceType | None,
    limits: Limits,
    host: str,
    port: int,
    note: Callable[[str], None],
) -> None:
    device = torch.device(resolve_device_type(device_type))

    @contextmanager
    def opened() -> Iterator[FastAPI]:
        with (
            closing(Database()) as database,
            closing(Shelf(database, device, names, pins, limits, note)) as shelf,
            ThreadPoolExecutor(1) as worker,  # a device does one thing at a time
        ):
            shelf.open()
            yield op_app(shelf, worker, limits)

    run_server(opened(), host, port, note, lambda: _failure_of(device))


def _failure_of(device: torch.device) -> EngineFailed | None:
    """After a fault on a GPU every call fails, and only a new process helps."""
    try:
        if device.type == "cuda":
            torch.cuda.current_stream().query()
    except RuntimeError as error:
        return EngineFailed(f"The GPU has failed: {summary(error)}\nStart the server again.")
    return None


def op_app(shelf: Shelf, worker: Executor, limits: Limits) -> FastAPI:
    app = guarded_app("warpsmith ops", limits.request_bytes)
    app.add_middleware(_Admission, most=limits.requests)

    def find(name: str) -> Op:
        if op := shelf.ops.get(name):
            return op
        name = name[:LONGEST_NAME]
        hint = suggestion(name, shelf.ops)
        raise UnknownName(f"No op named {name!r} is served.{hint} GET /v1/ops lists them.")

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/v1/ops")
    async def list_ops() -> list[dict[str, Any]]:
        """Each op with its signature and its release."""
        return [_description(op, shelf) for _, op in sorted(shelf.ops.items())]

    @app.get("/v1/ops/{name}")
    async def describe_op(name: str) -> dict[str, Any]:
        return _description(find(name), shelf)

    @app.post(
        "/v1/ops/{name}",
        response_class=Response,
        responses={200: _TENSORS},
        openapi_extra={"requestBody": {"required": True, **_TENSORS}},
    )
    async def call_op(name: str, request: Request) -> Response:
        """Takes the inputs as safetensors. Gives output.0, ..., and the inputs that it changes."""
        find(name)
        body = await request.body()
        # Found again at its turn, so that a request which waited meets no withdrawn kernel.
        answer = await asyncio.wrap_future(worker.submit(lambda: find(name).answer(body)))
        return Response(answer.body, headers=_headers(answer), media_type=MEDIA_TYPE)

    return app


class _Admission:
    """Counts a request before its body is read, which is what takes the memory."""

    def __init__(self, app: ASGIApp, most: int) -> None:
        self._app, self._most, self._count = app, most, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_counted = scope["type"] == "http" and _has_body(scope)
        if is_counted and self._count >= self._most:
            error = Overloaded(
                f"The server is at its --max-requests of {self._most}. Try again shortly."
            )
            return await response_to(error)(scope, receive, send)
        self._count += is_counted
        try:
            await self._app(scope, receive, send)
        finally:
            self._count -= is_counted


def _has_body(scope: Scope) -> bool:
    return any(name in (b"content-length", b"transfer-encoding") for name, _ in scope["headers"])


def _headers(answer: Answer) -> dict[str, str]:
    given = {
        "Warpsmith-Answered-By": "kernel" if answer.kernel else "pytorch",
        "Warpsmith-Release": answer.release,
        "Warpsmith-Kernel": answer.kernel,
        "Warpsmith-Reason": answer.reason,
    }
    # An input or an axis may have a name in any script.
    return {key: str(x).encode("unicode_escape").decode() for key, x in given.items() if x}


def _description(op: Op, shelf: Shelf) -> dict[str, Any]:
    release = op.release
    return {
        "name": op.source.name,
        "device": shelf.kind,
        "release": op.number,
        "pinned": op.source.name in shelf.pins,
        "inputs": [
            {
                "name": name,
                "dtype": dtype_name(tensor.dtype),
                "axes": tensor.axes,
                "changed_in_place": name in op.context.constraints.mutates,
                "integers": {
                    "from": tensor.values.low,
                    "below": tensor.values.high,
                    "also": [int(value) for value in tensor.special if value % 1 == 0],
                }
                if isinstance(tensor.values, Integers) and not op.context.makes_inputs
                else None,
            }
            for name, tensor in op.context.inputs.items()
        ],
        "kernels": [
            {
                "name": kernel_name(route),
                "ranges": rule_of(release, route).ranges,
                "speedup": route.lead.speedup,
            }
            for route in release.routes
            if route.lead
        ]
        if release
        else [],
    }
