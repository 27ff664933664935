"""Measures what the server itself spends on a streamed token.

    python benchmarks/streaming.py MODEL [STEPS_A_SECOND]

Only MODEL's tokenizer is used. In the engine's place, a process gives each of 32 chats a token in
every step. In a last round, prompts near the size limit arrive meanwhile.
"""

import json
import multiprocessing
import random
import selectors
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

import httpx
import psutil

from warpsmith.serving.messages import Limits, Report, Status, Submit, Token

STREAMS, TOKENS, VOCABULARY = 32, 2048, 32000
HUGE = "The ferry left at dawn, and the keeper counted gulls. " * 19000
ROUNDS: dict[str, dict[str, Any]] = {
    "Warm-up": {},
    "Plain": {},
    "Four stop strings": {"stop": ["\n\nUser:", "<|user|>", "END OF TEXT", "###!###"]},
    "Five log-probabilities": {"logprobs": True, "top_logprobs": 5},
    "Beside huge prompts": {},
}


def pace(connection: Connection, rate: float) -> None:
    connection.recv()
    connection.send(Limits("none", sys.maxsize, 8192, 1))
    left: dict[int, int] = {}
    details, due = {}, 0.0
    while True:
        while connection.poll(max(0, due - time.monotonic()) if left else None):
            if isinstance(message := connection.recv(), Submit):
                due = due if left else time.monotonic()
                left[message.key] = message.generation.max_tokens
                count = message.generation.logprobs
                details[message.key] = (-1.5, ((999, -1.5),) * count) if count else ()
        tokens = [
            (key, Token(random.randrange(VOCABULARY), None if n > 1 else "length", *details[key]))
            for key, n in left.items()
        ]
        connection.send(Report(tokens, Status()))
        left, due = {key: n - 1 for key, n in left.items() if n > 1}, due + 1 / rate


def serve(connection: Connection, model: str, urls: Connection) -> None:
    import gc

    from warpsmith.serving.client import EngineClient
    from warpsmith.serving.protocol.app import create_app
    from warpsmith.serving.server import run_server
    from warpsmith.serving.settings import Settings

    app = create_app(EngineClient(connection, Settings(model=model), print), "model")
    gc.freeze()  # as `warpsmith serve` does
    run_server(app, "127.0.0.1", 0, lambda text: urls.send(text.split()[-1]))


def stream_all(url: httpx.URL, options: dict[str, Any]) -> tuple[int, float]:
    """The number of events, and the longest pause in any stream."""
    body = {"model": "model", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    data = json.dumps(body | {"max_tokens": TOKENS} | options)
    head = "POST /v1/chat/completions HTTP/1.1\r\nHost: here\r\nConnection: close\r\n"
    selector, longest, texts = selectors.DefaultSelector(), 0.0, []
    for _ in range(STREAMS):
        connection = socket.create_connection((url.host, url.port))
        connection.sendall(f"{head}Content-Length: {len(data)}\r\n\r\n{data}".encode())
        texts.append(text := bytearray())
        selector.register(connection, selectors.EVENT_READ, text)
    latest: dict[int, float] = {}
    while selector.get_map():
        for key, _ in selector.select():
            key.data.extend(part := key.fileobj.recv(1 << 16))
            now = time.monotonic()
            longest, latest[key.fd] = max(longest, now - latest.get(key.fd, now)), now
            if not part:
                selector.unregister(key.fileobj).fileobj.close()
    if not all(b'"finish_reason":"length"' in each for each in texts):
        sys.exit(f"A stream ended early: {bytes(min(texts, key=len)[-500:])!r}")
    return sum(each.count(b"data: {") for each in texts), longest


def main(model: str, rate: str = "500") -> None:
    (ours, theirs), (urls, announcer) = multiprocessing.Pipe(), multiprocessing.Pipe()
    multiprocessing.Process(target=pace, args=[theirs, float(rate)], daemon=True).start()
    server = multiprocessing.Process(target=serve, args=[ours, model, announcer], daemon=True)
    server.start()
    announcer.close()
    url, times = httpx.URL(urls.recv()), psutil.Process(server.pid).cpu_times
    print(f"{STREAMS * float(rate):,.0f} tokens a second are offered.")
    for name, options in ROUNDS.items():
        with ThreadPoolExecutor(1) as pool, httpx.Client(base_url=url, trust_env=False) as http:
            start, before, huge = time.monotonic(), sum(times()[:2]), 0
            streams = pool.submit(stream_all, url, options)
            while "huge" in name and not streams.done():
                body = {"model": "model", "prompt": HUGE}
                huge += http.post("/v1/completions", json=body, timeout=60).status_code == 400
            events, longest = streams.result()
        seconds, spent, tokens = (
            time.monotonic() - start,
            sum(times()[:2]) - before,
            STREAMS * TOKENS,
        )
        cost = f"{huge} of 1 MB" if huge else f"{spent / tokens * 1e6:.0f} µs of CPU a token"
        print(
            f"{name}: {tokens / seconds:,.0f} tokens a second, {tokens / events:.1f} in an event, "
            f"{cost}, longest pause {longest * 1e3:.0f} ms."
        )


if __name__ == "__main__":
    main(*sys.argv[1:]) if 1 < len(sys.argv) < 4 else sys.exit(__doc__)
