"""Text that all of a cluster's drivers can read. It lies in the head's key-value store."""

from ray.experimental import internal_kv  # Ray Serve keeps its own state there


class Shelf:
    def __init__(self, name: str) -> None:
        self._namespace = f"warpsmith-{name}".encode()

    def put(self, key: str, text: str) -> None:
        internal_kv._internal_kv_put(key.encode(), text.encode(), namespace=self._namespace)

    def get(self, key: str) -> bytes:
        return internal_kv._internal_kv_get(key.encode(), namespace=self._namespace) or b""

    def remove(self, key: str) -> None:
        internal_kv._internal_kv_del(key.encode(), namespace=self._namespace)

    def everything(self) -> dict[str, bytes]:
        keys = internal_kv._internal_kv_list(b"", namespace=self._namespace)
        return {key.decode(): text for key in keys if (text := self.get(key.decode()))}
