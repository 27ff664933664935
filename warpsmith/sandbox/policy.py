"""What code in a sandbox may see and use."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

import psutil

# Programs, libraries and facts about the hardware. Of /etc, only what compilers and loaders read.
SYSTEM = (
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
    gpu: str = ""
    """The UUID of its GPU, which a container gets in place of `devices`."""
    environment: dict[str, str] = field(default_factory=dict)
    memory_bytes: int = field(default_factory=_half_of_memory)
    disk_bytes: int = 4 << 30
    processes: int = 256
    output_bytes: int = 2000
    """How much is kept of the end of what a child prints."""

    def import_path(self) -> list[Path]:
        """The folders that hold the packages, in this interpreter's order of search."""
        folders = [_folder_of(name).parent for name in ("warpsmith", "psutil", *self.packages)]
        order = [Path(entry).absolute() for entry in sys.path]
        return list(dict.fromkeys([*(entry for entry in order if entry in folders), *folders]))

    def package_folders(self) -> list[Path]:
        # Of warpsmith only the package: its parent may be a checkout that holds the user's files.
        others = [_folder_of(name).parent for name in ("psutil", *self.packages)]
        return [*others, _folder_of("warpsmith")]

    def all_readable(self) -> list[Path]:
        system = map(Path, (*SYSTEM, sys.prefix, sys.base_prefix, sys.executable))
        return outermost([*system, *self.package_folders(), *self.readable])


def outermost(paths: Iterable[Path]) -> list[Path]:
    """Those that exist, also by their real names, less the user's home and those inside another."""
    found = {form for path in paths if path.exists() for form in (path, path.resolve())}
    found -= {Path.home(), *Path.home().parents}
    return sorted(path for path in found if found.isdisjoint(path.parents))


def _folder_of(package: str) -> Path:
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"No module named {package!r}", name=package)
    return Path(spec.origin).parent
