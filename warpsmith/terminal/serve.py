"""`warpsmith serve`. Nothing at the top may import torch."""

from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from warpsmith.terminal.options import Device, Dtype, Host, Pins, Port, RandomWeights, pins_in
from warpsmith.terminal.reporting import reported, require_extra

if TYPE_CHECKING:
    from warpsmith.serving.settings import Settings

TIMEOUT = 120


def serve(
    model: Annotated[str, Argument(help="A Hugging Face name or folder: Llama, Qwen or Mistral.")],
    optimize: Annotated[
        bool, Option("--optimize", help="First search the library for this endpoint's ops.")
    ] = False,
    device: Device = None,
    dtype: Dtype = None,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    name: Annotated[str | None, Option(help="What clients call the model.")] = None,
    max_batch: Annotated[int, Option(min=1, max=1024, help="Answers at a time.")] = 32,
    max_queue: Annotated[int, Option(min=0, help="Requests that may wait beyond those.")] = 256,
    max_context: Annotated[
        int | None, Option(min=2, help="Tokens of prompt and answer. Default: up to 8192.")
    ] = None,
    cache_tokens: Annotated[int | None, Option(min=2, help="The size of the KV cache.")] = None,
    chunk: Annotated[int, Option(min=2, help="The most tokens of a prompt in a step.")] = 512,
    kernels: Annotated[
        Literal["releases", "eager", "compiled"], Option(help="The last two are for comparison.")
    ] = "releases",
    pin: Pins = None,
    replicas: Annotated[int | None, Option(min=1, help="Run this many on Ray Serve.")] = None,
    random_weights: RandomWeights = False,
) -> None:
    """Serve a language model by OpenAI's protocol, with the releases that make it faster."""
    with reported(as_json=False):
        require_extra("serving", "transformers", "fastapi", "uvicorn", "prometheus_client")
        from warpsmith.serving.settings import Settings

        settings = Settings(
            model=model,
            device=device,
            dtype=dtype,
            random_weights=random_weights,
            max_batch=max_batch,
            max_queue=max_queue,
            max_context=max_context,
            cache_tokens=cache_tokens,
            chunk=chunk,
            kernels=kernels,
            pins=pins_in(pin),
        )
        if optimize:
            _search(settings)
        if replicas:
            from warpsmith.serving.replicas import serve_replicas

            serve_replicas(settings, name or model, host, port, replicas, _note)
        else:
            from warpsmith.serving.endpoint import serve_model

            serve_model(settings, name or model, host, port, _note)


def _note(text: str) -> None:
    from warpsmith.terminal.console import printable

    typer.echo(printable(text), err=True)


def _search(settings: "Settings") -> None:
    from warpsmith.agent.optimize import Optimizer
    from warpsmith.serving.targets import endpoint_contexts
    from warpsmith.storage.database import Database
    from warpsmith.storage.plan import Plan
    from warpsmith.terminal.listings import list_runs
    from warpsmith.terminal.progress import live_progress

    with closing(Database()) as database, live_progress() as progress:
        contexts, optimizer = endpoint_contexts(database, settings), Optimizer(database, progress)
        outcome = optimizer.optimize(contexts, settings.device, TIMEOUT, Plan())
    list_runs(outcome.runs, as_json=False)
    if outcome.error:
        raise outcome.error
