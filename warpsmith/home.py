"""The folder that holds all of warpsmith's state."""

import os
from pathlib import Path

from platformdirs import user_data_path

from warpsmith.errors import StorageFailed


def home(*folders: str) -> Path:
    """WARPSMITH_HOME or a folder inside it, created if need be."""
    root = Path(os.environ.get("WARPSMITH_HOME") or user_data_path("warpsmith"))
    path = root.expanduser().resolve().joinpath(*folders)
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StorageFailed(
            f"Cannot create {path}: {error.strerror}. Set WARPSMITH_HOME to a writable folder."
        ) from error
    return path
