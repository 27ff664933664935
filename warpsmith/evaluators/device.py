from typing import Literal

from warpsmith.value import Value

DeviceType = Literal["cpu", "cuda"]


class Device(Value, frozen=True):
    type: DeviceType
    kind: str
    """The product name. A release holds for one kind."""
    identity: str
    """Tells apart two devices of one machine."""
    architecture: str
    processors: int
    """Multiprocessors of a GPU, or the threads that torch uses on a CPU."""
    memory_bytes: int
    cache_bytes: int
    shared_bytes: int = 0
    """The most shared memory that one block of a GPU can have."""
    languages: tuple[str, ...]
    """What can be built for it and timed on it: triton, cuda, cpp."""
    versions: dict[str, str]

    @property
    def capability(self) -> tuple[int, int] | None:
        """A GPU's compute capability."""
        if self.type != "cuda":
            return None
        major, minor = divmod(int(self.architecture.removeprefix("sm_")), 10)
        return major, minor
