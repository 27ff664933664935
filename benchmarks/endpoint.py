"""The model endpoint over HTTP, against Transformers with a static cache and torch.compile.

python benchmarks/endpoint.py MODEL [--optimize] [--parts transformers releases eager compiled]

MODEL is a hub name or a folder, of which only config.json is read: weights are random, and prompts
are token ids. Decoding is greedy. Each figure counts output tokens over the whole time, prefill
included, after a warm-up. A part that fails or takes too long is skipped, and the status is then 1.
"""

import argparse
import asyncio
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from multiprocessing.connection import Connection
from statistics import median
from typing import Any, NamedTuple

import httpx

from warpsmith.errors import WarpsmithError
from warpsmith.serving.load.metrics import Deadlines
from warpsmith.serving.load.prompts import random_ids
from warpsmith.serving.load.sender import Requests, open_sender
from warpsmith.serving.load.traffic import closed_loop, measured

PARTS = ("transformers", "releases", "eager", "compiled")  # the slowest to start comes last
WARM_UPS = 2  # generate() compiles in the first, and has recorded its CUDA graph by the second
STOP_SECONDS = 15
START = time.monotonic()


class Facts(NamedTuple):
    device: str
    vocabulary: int
    weight_bytes: int
    """That a decoding step reads: of an embedding that is not also the head, only single rows."""
    token_bytes: int
    """Of keys and values."""
    bytes_per_second: float


class Figure(NamedTuple):
    concurrency: int
    tokens_per_second: float
    first_seconds: float
    step_seconds: float


class Skipped(Exception):
    pass


def say(text: str) -> None:
    print(f"[{time.monotonic() - START:4.0f} s] {text}", flush=True)


def in_torch(options: argparse.Namespace, pipe: Connection) -> None:
    """Sends the facts, and then Transformers' figures. Its end frees the device for the servers."""
    os.setpgid(0, 0)  # so that Inductor's workers can be ended with it
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # as the server has it
    import torch
    import transformers

    from warpsmith.evaluators.floor import Floor
    from warpsmith.kernels.catalog import read_target
    from warpsmith.serving.engine.geometry import Geometry
    from warpsmith.serving.engine.shapes import PAGE
    from warpsmith.serving.settings import Settings
    from warpsmith.tracing.model.hub import load_model
    from warpsmith.tracing.model.traffic import Subject

    try:
        settings = Settings(model=options.model, device=options.device, dtype=options.dtype)
        geometry = Geometry.of(settings)
        config, dtype, device = geometry.config, geometry.dtype, geometry.device
    except WarpsmithError as error:
        sys.exit(str(error))
    with torch.device("meta"):
        outline = transformers.AutoModelForCausalLM.from_config(config)
    read = (each for each in outline.parameters() if each is not outline.model.embed_tokens.weight)
    weights = sum(each.numel() for each in {*read, outline.lm_head.weight})
    rates = Floor(device).rates(read_target("rmsnorm").load(), has_operations=False)
    pipe.send(
        Facts(
            f"{device.kind}, {dtype}, torch {torch.__version__}",
            config.vocab_size,
            weights * dtype.itemsize,
            geometry.page_bytes // PAGE,
            rates.bytes_per_microsecond * 1e6,
        )
    )
    if "transformers" in options.parts:
        subject = Subject(options.model, random_weights=True)
        model = load_model(subject, config, torch.device(device.type), dtype)
        for batch in options.concurrency:
            pipe.send(by_transformers(model, batch, options))


def by_transformers(model: Any, batch: int, options: argparse.Namespace) -> Figure:
    """Its best case: one batch of equal lengths, no HTTP, and a cache no longer than needed."""
    import torch
    import transformers
    from torch._dynamo.utils import counters

    from warpsmith.evaluators.memory import wait_for

    prompt, output = options.prompt_tokens, options.output_tokens
    # A new cache for each call would have its CUDA graph recorded again, inside the timing.
    cache = transformers.StaticCache(model.config, max_cache_len=prompt + output)
    compiling = transformers.CompileConfig(dynamic=False, mode="reduce-overhead")
    compiling._compile_all_devices = True
    model.generation_config = transformers.GenerationConfig(
        do_sample=False, compile_config=compiling, pad_token_id=0
    )

    def seconds(tokens: int) -> float:
        ids = torch.randint(model.config.vocab_size, (batch, prompt), device=model.device)
        cache.reset()
        wait_for(model.device.type)
        start = time.perf_counter()
        answers = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            past_key_values=cache,
            max_new_tokens=tokens,
            eos_token_id=None,
        ).cpu()
        if answers.shape[1] != prompt + tokens:
            sys.exit("Transformers ended its answers early.")
        return time.perf_counter() - start

    before = counters["stats"]["unique_graphs"]
    for _ in range(WARM_UPS):
        seconds(output)
    compiled = counters["stats"]["unique_graphs"]
    whole = median(seconds(output) for _ in range(options.rounds))
    first = median(seconds(1) for _ in range(options.rounds))
    if not before < compiled == counters["stats"]["unique_graphs"]:
        sys.exit("Transformers compiled nothing, or compiled while it was timed.")
    skips = counters["inductor"]["cudagraph_skips"] and model.device.type == "cuda"
    if skips or counters["graph_break"]:
        print("Warning: Transformers' step is not one whole graph.", flush=True)
    return Figure(batch, batch * output / whole, first, (whole - first) / (output - 1))


def from_torch(options: argparse.Namespace) -> Iterator[Any]:
    spawning = multiprocessing.get_context("spawn")
    ours, theirs = spawning.Pipe()
    (child := spawning.Process(target=in_torch, args=(options, theirs))).start()
    theirs.close()
    deadline = time.monotonic() + options.patience
    try:
        for _ in range(1 + len(options.concurrency) * ("transformers" in options.parts)):
            if not ours.poll(max(deadline - time.monotonic(), 0)):
                raise Skipped(f"it took over {options.patience:g} s")
            yield ours.recv()
    except EOFError:
        raise Skipped("its process failed") from None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.kill()
        child.join()


@contextmanager
def serving(kernels: str, options: argparse.Namespace) -> Iterator[str]:
    """The real command, on a free port. Gives its URL."""
    words = ["serve", options.model, "--random-weights", "--kernels", kernels, "--port", 0]
    for name in ("device", "dtype", "max_context", "max_batch", "chunk"):
        if value := vars(options)[name]:
            words += [f"--{name.replace('_', '-')}", value]
    words += ["--optimize"] * (options.optimize and kernels == "releases")
    server = subprocess.Popen(
        [sys.executable, "-m", "warpsmith", *map(str, words)],
        env={name: value for name, value in os.environ.items() if name != "WARPSMITH_API_KEYS"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    url: Future[str] = Future()

    def follow() -> None:
        for line in server.stdout or ():
            if found := re.match(r"Serving on (\S+)", line):
                url.set_result(found[1])
            else:
                print(f"  {kernels}: {line}", end="", file=sys.stderr, flush=True)
        if not url.done():
            url.set_exception(Skipped("the server failed"))

    threading.Thread(target=follow, daemon=True).start()
    try:
        yield url.result(None if "--optimize" in words else options.patience)
    except TimeoutError:
        raise Skipped(f"it did not start in {options.patience:g} s") from None
    finally:
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(STOP_SECONDS)
        server.kill()
        server.wait()


async def over_http(url: str, users: int, facts: Facts, options: argparse.Namespace) -> Figure:
    output = options.output_tokens
    requests = Requests(url=url, max_tokens=output, temperature=0, timeout=options.patience)
    prompts = random_ids(options.prompt_tokens, facts.vocabulary)
    async with open_sender(requests, prompts, say) as sender:
        await closed_loop(sender.send, users, users)
        summary = await measured(
            closed_loop(sender.send, options.rounds * users, users), Deadlines()
        )
    if summary.output_tokens != summary.requests * output or not (
        summary.ttft_ms and summary.tpot_ms
    ):
        raise Skipped(f"answers failed or were short: {summary.failures}")
    if (client := summary.client).is_the_limit:
        say(f"Warning: the client was {client.busy:.0%} busy and {client.lag_p99_ms:.0f} ms late.")
    first, step = summary.ttft_ms.mean / 1000, summary.tpot_ms.mean / 1000
    return Figure(users, summary.tokens_per_second, first, step)


def from_server(kernels: str, facts: Facts, options: argparse.Namespace) -> Iterator[Figure]:
    with serving(kernels, options) as url:
        metrics = httpx.get(f"{url}/metrics", trust_env=False, timeout=60).text
        live = len(re.findall(r"^warpsmith_release\{", metrics, re.M))
        say(f"{kernels}: serving, with {live} live releases")
        if kernels == "releases" and not live:
            say("Warning: so this part is the same as eager. --optimize searches for releases.")
        for users in options.concurrency:
            yield asyncio.run(over_http(url, users, facts, options))


def report(
    part: str, figures: dict[str, Figure], facts: Facts, options: argparse.Namespace
) -> None:
    """A new figure, and its ratios to those known at that concurrency."""
    users, tokens_per_second, first, step = figures[part]
    cached = users * (options.prompt_tokens + options.output_tokens / 2) * facts.token_bytes
    floor = (facts.weight_bytes + cached) / facts.bytes_per_second
    say(
        f"{part} at {users}: {tokens_per_second:,.1f} tokens a second, "
        f"{floor * tokens_per_second / users:.0%} of the bandwidth. The first token takes "
        f"{1000 * first:.1f} ms, and each later one {1000 * step:.3f} ms, against "
        f"{1000 * floor:.3f} ms for its bytes ({floor / step:.0%})."
    )
    for other in sorted(figures.keys() - {part}):
        if {"releases", "transformers"} & {part, other}:
            ours, theirs = sorted((part, other), key=[*PARTS[1:], PARTS[0]].index)
            ratio = figures[ours].tokens_per_second / figures[theirs].tokens_per_second
            say(f"  {ours} / {theirs} at {users}: {ratio:.2f}×")


def main(options: argparse.Namespace) -> bool:
    figures: dict[int, dict[str, Figure]] = {users: {} for users in options.concurrency}

    def run(part: str, source: Any) -> bool:
        try:
            with closing(source):
                for figure in source:
                    figures[figure.concurrency][part] = figure
                    report(part, figures[figure.concurrency], facts, options)
        except (Skipped, WarpsmithError, httpx.HTTPError) as error:
            say(f"{part}: skipped, since {error}")
            return False
        return True

    try:
        facts = next(in_process := from_torch(options))
    except Skipped as error:
        sys.exit(f"The model and the device could not be described, since {error}.")
    say(
        f"{facts.device}: {facts.bytes_per_second / 1e9:,.0f} GB/s measured, "
        f"{facts.weight_bytes / 1e9:.3f} GB of weights a step; {options.prompt_tokens} tokens of "
        f"prompt and {options.output_tokens} of output"
    )
    worked = [run("transformers", in_process)]
    for part in options.parts:
        if part != "transformers":
            worked.append(run(part, from_server(part, facts, options)))
    return all(worked)


def parsed() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("model")
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--optimize", action="store_true", help="search for releases at these sizes first")
    add("--device", choices=("cpu", "cuda"))
    add("--dtype", help="default: the model's")
    add("--concurrency", type=int, nargs="+", default=[1, 32])
    add("--prompt-tokens", type=int, default=512)
    add("--output-tokens", type=int, default=256)
    add("--rounds", type=int, default=3, help="timed batches at each concurrency")
    add("--max-context", type=int, help="default: the prompt and the output")
    add("--max-batch", type=int, help="default: the highest concurrency")
    add("--chunk", type=int, help="default: the server's")
    add("--patience", type=float, default=900, help="seconds for a part to start, without a search")
    options = parser.parse_args()
    options.concurrency = list(dict.fromkeys(options.concurrency))
    needed = options.prompt_tokens + options.output_tokens
    options.max_context = options.max_context or needed
    options.max_batch = options.max_batch or max(options.concurrency)
    if (
        min(*options.concurrency, options.prompt_tokens, options.output_tokens - 1, options.rounds)
        < 1
    ):
        parser.error("Counts must be 1 or more, and --output-tokens 2 or more.")
    if options.max_context < needed or options.max_batch < max(options.concurrency):
        parser.error("--max-context must hold a request, and --max-batch the highest concurrency.")
    return options


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no server stays behind
    sys.exit(not main(parsed()))
