"""The routes of a model endpoint."""

import time
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel

from warpsmith.serving.access import guarded_app
from warpsmith.serving.client import EngineClient
from warpsmith.serving.protocol.exchange import Exchange, Model
from warpsmith.serving.protocol.metrics import Metrics
from warpsmith.serving.protocol.prompts import Prompts
from warpsmith.serving.protocol.requests import ChatRequest, CompletionRequest
from warpsmith.serving.protocol.vocabulary import read_vocabulary

# Parsing holds the GIL, so a request may be no larger than a full context can need.
BYTES_FOR_A_TOKEN, LEAST_LIMIT = 32, 1 << 20
COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"


def create_app(engine: EngineClient, name: str) -> FastAPI:
    """With API keys and a size limit. `name` is what clients call the model."""
    vocabulary, context = read_vocabulary(engine.settings), engine.limits.max_context
    model = Model(name, engine, vocabulary, Prompts(engine, vocabulary), Metrics(engine))
    card = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "warpsmith"}
    card["max_model_len"] = context  # as vLLM calls it
    app = guarded_app("warpsmith serve", max(LEAST_LIMIT, BYTES_FOR_A_TOKEN * context))

    @app.post(COMPLETIONS, openapi_extra=_body(COMPLETIONS, CompletionRequest))
    async def complete(request: Request) -> Response:
        return Exchange(model, CompletionRequest, await request.body())

    @app.post(CHAT, openapi_extra=_body(CHAT, ChatRequest))
    async def chat(request: Request) -> Response:
        return Exchange(model, ChatRequest, await request.body())

    @app.get("/v1/models")
    async def list_models() -> dict[str, Any]:
        return {"object": "list", "data": [card]}

    @app.get("/v1/models/{asked:path}")
    async def show_model(asked: str) -> dict[str, Any]:
        model.require_name(asked)
        return card

    @app.get("/health")
    async def health() -> dict[str, str]:
        if engine.failure:
            raise engine.failure.with_traceback(None)
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        return Response(model.metrics.text(), media_type=CONTENT_TYPE_LATEST)

    return app


def _body(path: str, kind: type[BaseModel]) -> dict[str, Any]:
    """For /openapi.json. FastAPI does not parse these bodies, so it knows no schema for them."""
    place = f"#/paths/{path.replace('/', '~1')}/post/requestBody/content/application~1json/schema"
    schema = kind.model_json_schema(ref_template=place + "/$defs/{model}")
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}
