"""The network with one set of ops. On a GPU, it replays a CUDA graph for each shape."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch

from warpsmith.serving.engine.batch import Batch, unpacked, uploaded
from warpsmith.serving.engine.network import Network
from warpsmith.serving.engine.ops import Ops
from warpsmith.serving.engine.shapes import Shape
from warpsmith.storage.records import Release

_STREAMS: "WeakKeyDictionary[Runner, torch.cuda.Stream]" = WeakKeyDictionary()


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    packed: torch.Tensor
    logits: torch.Tensor


class Runner:
    def __init__(self, network: Network, ops: Ops, releases: Mapping[str, Release]) -> None:
        self.network, self.ops, self.releases = network, ops, releases
        self.speedup: float | None = None
        self._graphs: dict[Shape, _Graph] = {}

    def logits(self, batch: Batch) -> torch.Tensor:
        """The next call may write over them."""
        if captured := self._graphs.get(batch.shape):
            captured.packed.copy_(torch.from_numpy(batch.packed).pin_memory(), non_blocking=True)
            captured.graph.replay()
            return captured.logits
        return self._forward(batch.shape, uploaded(batch.packed, self.network.device))

    def rehearse(self) -> None:
        """Compiles all that a request can need. Another thread may be serving meanwhile."""
        geometry = self.network.geometry
        shapes = geometry.shapes.distinct()
        if geometry.device.type == "cpu" and geometry.settings.kernels != "compiled":
            # Wide tables are slow here, and only a route's own workload can need a new build.
            routes = [route for release in self.releases.values() for route in release.routes]
            widths = {
                0,
                geometry.shapes.widths[0],
                *(r.workload.sizes.get("slots") for r in routes),
            }
            shapes = [shape for shape in shapes if routes and shape.slots in widths]
        for shape in shapes:
            logits = self.logits(Batch.of_padding(shape, geometry.gate_pages[0])).float()
            self.ops.top_p(logits, logits.new_ones(len(logits)))

    def capture(self) -> Iterator[None]:
        """Pauses after each graph. No other thread may use the GPU until it has ended."""
        geometry, device = self.network.geometry, self.network.device
        if device.type != "cuda":
            return
        torch.cuda.empty_cache()  # nothing else gives back the pools of runners that are gone
        # Deleting a graph may free its stream's cuBLAS workspace, and torch reuses streams.
        while (stream := torch.cuda.Stream()) in _STREAMS.values():
            continue
        pool, _STREAMS[self] = torch.cuda.graph_pool_handle(), stream
        # In each phase, the small fit in what the large have freed.
        for shape in sorted(geometry.shapes.graphed(), reverse=True):
            packed = uploaded(Batch.of_padding(shape, geometry.gate_pages[0]).packed, device)
            graph = torch.cuda.CUDAGraph()
            stream.wait_stream(torch.cuda.current_stream())
            # torch.cuda.graph() would empty the cache for each graph, at a cost to requests.
            with torch.cuda.stream(stream), _without_collecting():
                self._forward(shape, packed)  # libraries set up a workspace for each stream
                stream.synchronize()
                graph.capture_begin(pool, capture_error_mode="thread_local")
                try:
                    logits = self._forward(shape, packed)
                finally:
                    graph.capture_end()
            self._graphs[shape] = _Graph(graph, packed, logits)
            yield

    def _forward(self, shape: Shape, packed: torch.Tensor) -> torch.Tensor:
        return self.network.logits(self.ops, shape, unpacked(shape, packed))


@contextmanager
def _without_collecting() -> Iterator[None]:
    """If Python freed an old graph or kernel during a capture, CUDA would void the capture."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
