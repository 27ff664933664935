"""How a model is served."""

from typing import Literal

from warpsmith.evaluators.device import DeviceType
from warpsmith.value import Value

Kernels = Literal["releases", "eager", "compiled"]


class Settings(Value, frozen=True):
    model: str
    """A name on the Hugging Face hub, or a folder."""
    device: DeviceType | None = None
    dtype: str | None = None
    random_weights: bool = False
    max_batch: int = 32
    max_queue: int = 256
    """The requests that may wait, beyond those of a full batch."""
    max_context: int | None = None
    cache_tokens: int | None = None
    chunk: int = 512
    """The most tokens of a prompt that one step takes."""
    kernels: Kernels = "releases"
    pins: dict[str, int] = {}
    """The number of a release, by its name."""
    poll_seconds: float = 5
