"""What code in a sandbox may see and use."""

import sys
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

import psutil

# Programs, libraries and facts about the hardware. Of /etc, only what compilers and loaders read.
_SYSTEM = (
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/sys",
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/ld.so.conf",
    "/etc/ld.so.conf.d",
    "/etc/localtime",
)


def _half_of_memory() -> int:
    return psutil.virtual_memory().total // 2


@dataclass(frozen=True)
class Policy:
    module: str
    """Imported once. Its preload() runs in the parent, and its main(channel) in each child."""
    packages: tuple[str, ...] = ()
    """Third-party packages that must be importable inside."""
    readable: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    devices: tuple[Path, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)
    memory_bytes: int = field(default_factory=_half_of_memory)
    disk_bytes: int = 4 << 30
    processes: int = 256

    def import_path(self) -> list[Path]:
        """The folders that hold the packages, in this interpreter's order of search."""
        folders = [_folder_of(name).parent for name in ("warpsmith", "psutil", *self.packages)]
        order = [Path(entry).absolute() for entry in sys.path]
        return list(dict.fromkeys([*(entry for entry in order if entry in folders), *folders]))

    def all_readable(self) -> list[Path]:
        # Of warpsmith only the package: its parent may be a checkout that holds the user's files.
        paths = [
            *map(Path, (*_SYSTEM, sys.prefix, sys.base_prefix, sys.executable)),
            *(_folder_of(name).parent for name in ("psutil", *self.packages)),
            _folder_of("warpsmith"),
            *self.readable,
        ]
        found = {form for path in paths if path.exists() for form in (path, path.resolve())}
        found -= {Path.home(), *Path.home().parents}
        return sorted(path for path in found if found.isdisjoint(path.parents))


@dataclass(frozen=True)
class Launch:
    """How one kind of isolation enforces a policy."""

    wrapper: list[str]
    """The command that the sandbox's parent runs under."""
    scratch: list[str]
    """Folders that are emptied after each child. The first is its home."""
    confine: dict[str, list[str]] | None = None
    """Arguments for landlock.confine(), where each child must lock itself in."""


def _folder_of(package: str) -> Path:
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"No module named {package!r}", name=package)
    return Path(spec.origin).parent
