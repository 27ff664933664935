"""Processes without a GPU that compile Inductor's Triton kernels into the cache, many at a time.

Inductor then compiles each itself and finds it there, so a worker that fails costs only time. Its
own pool imports torch anew, is not ready for the first product, and needs /dev/shm, which Landlock
hides. Until then it uses threads, which Python's lock holds back.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from queue import LifoQueue
from typing import Any, NoReturn

import psutil
import triton

from warpsmith.evaluators.interpreter import AbsentGpu

MAX_WORKERS = 20  # about as many as a product has choices
SPARED_CORES = 2
MEMORY_PER_WORKER = 4 << 30  # of the machine's; a sandbox may use half, and a worker takes under 1


def worker_count() -> int:
    cores = len(os.sched_getaffinity(0)) - SPARED_CORES
    return min(MAX_WORKERS, cores, psutil.virtual_memory().total // MEMORY_PER_WORKER)


class Precompilers:
    """Make it before this process starts CUDA or a thread. Idle workers sleep on their sockets."""

    def __init__(self, capability: tuple[int, int], count: int) -> None:
        self._count = count
        ours, theirs = zip(*(Pipe() for _ in range(count)), strict=True)
        if not os.fork():
            for connection in ours:
                connection.close()
            _become_workers(capability, list(theirs))
        for connection in theirs:
            connection.close()
        self._idle: LifoQueue[Connection] = LifoQueue()
        for connection in ours:
            self._idle.put(connection)

    def assist_inductor(self) -> None:
        from torch._inductor import config
        from torch._inductor.runtime.compile_tasks import _set_triton_ptxas_path
        from torch._inductor.runtime.triton_heuristics import CachingAutotuner

        compile_here = CachingAutotuner._precompile_worker

        def compile_ahead(kernel: Any) -> None:
            with suppress(Exception), ThreadPoolExecutor(self._count) as threads:
                if not kernel.compile_results:
                    threads.map(partial(self._compile, kernel.fn.fn), kernel.configs)
            compile_here(kernel)

        _set_triton_ptxas_path()  # its version is in the cache's keys, so it must not change later
        CachingAutotuner._precompile_worker = compile_ahead  # type: ignore[method-assign]
        # The setting keeps Inductor's own pool off. The variable gives each choice a thread.
        config.compile_threads = 1
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(self._count)

    def _compile(self, function: Any, config: Any) -> None:
        knobs = {name: value for name, value in os.environ.items() if name.startswith("TRITON_")}
        connection = self._idle.get()
        try:
            connection.send((function.__code__.co_filename, function.__name__, config, knobs))
            connection.recv()
        finally:
            self._idle.put(connection)


def _become_workers(capability: tuple[int, int], connections: list[Connection]) -> NoReturn:
    """One process pays for the imports, in the background, and forks the others."""
    try:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        import torch._inductor.codecache
        import torch._inductor.runtime.triton_heuristics

        torch._inductor.codecache.torch_key()  # hashes torch's sources
        triton.runtime.driver.set_active(AbsentGpu(capability))
        torch._inductor.runtime.triton_helpers.set_driver_to_gpu = lambda: None
        while len(connections) > 1 and os.fork():
            connections.pop().close()
        for other in connections[:-1]:
            other.close()
        _serve(connections[-1])
    finally:
        os._exit(0)


def _serve(connection: Connection) -> NoReturn:
    from torch._inductor.codecache import PyCodeCache

    while True:
        path, name, config, knobs = connection.recv()
        os.environ.update(knobs)
        with suppress(Exception):
            module = PyCodeCache.load_by_key_path(Path(path).stem, path)
            vars(module)[name]._precompile_config(config)
        connection.send(None)
