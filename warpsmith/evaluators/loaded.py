"""What this process compiled and loaded, however its source spells that."""

from functools import cache
from pathlib import Path

from warpsmith.context.constraints import Language


def languages_used() -> tuple[Language, ...]:
    found: set[Language] = {"triton"} if any(Path.home().glob(".triton/**/*.cubin")) else set()
    for library in own_libraries():
        found.add("cuda" if has_gpu_code(library) else "cpp")
    return tuple(sorted(found))


def own_libraries() -> list[Path]:
    mapped = {
        Path(line.split(maxsplit=5)[-1])
        for line in Path("/proc/self/maps").read_text().splitlines()
        if " r-x" in line
    }
    scratch = Path.home()
    return [path for path in mapped if path.is_relative_to(scratch) and not _is_generated(path)]


@cache
def has_gpu_code(library: Path) -> bool:
    return library.exists() and b".nv_fatbin" in library.read_bytes()


def _is_generated(path: Path) -> bool:
    return any(part.startswith((".triton", "torchinductor")) for part in path.parts)
