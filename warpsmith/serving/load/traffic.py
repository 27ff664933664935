"""When requests are sent: as soon as the last has ended, or at random whatever the server does."""

import asyncio
import gc
import random
from collections.abc import Awaitable, Callable
from time import perf_counter, thread_time

from warpsmith.serving.load.answer import Answer, Failure
from warpsmith.serving.load.metrics import ClientLoad, Deadlines, Summary, summarize

Results = list[Answer | Failure]
Send = Callable[[], Awaitable[Answer | Failure]]
TICK_SECONDS = 0.005


async def closed_loop(send: Send, requests: int, concurrency: int) -> Results:
    turns = iter(range(requests))

    async def user() -> Results:
        return [await send() for _ in turns]

    users = await asyncio.gather(*(user() for _ in range(min(concurrency, requests))))
    return [result for results in users for result in results]


async def open_loop(send: Send, requests: int, rate: float) -> Results:
    start, sending = perf_counter(), []
    for moment in poisson_moments(requests, rate):
        await asyncio.sleep(start + moment - perf_counter())
        sending.append(asyncio.ensure_future(send()))
    return await asyncio.gather(*sending)


def poisson_moments(requests: int, rate: float) -> list[float]:
    """Given their number, Poisson arrivals are uniform. So even a short run has the rate asked."""
    draw = random.Random(0)  # two servers meet the same bursts
    return sorted(draw.uniform(0, requests / rate) for _ in range(requests))


async def measured(traffic: Awaitable[Results], deadlines: Deadlines) -> Summary:
    """Watches the client as well as the server."""
    lags: list[float] = []

    async def tick() -> None:
        while True:
            due = perf_counter() + TICK_SECONDS
            await asyncio.sleep(TICK_SECONDS)
            lags.append(perf_counter() - due)

    gc.freeze()  # a full collection would pause every stream, and look like the server's stall
    ticking = asyncio.create_task(tick())
    start, used = perf_counter(), thread_time()
    try:
        results = await traffic
    finally:
        ticking.cancel()
        gc.unfreeze()
    busy = (thread_time() - used) / (perf_counter() - start)
    return summarize(results, deadlines, ClientLoad.of(busy, lags))
