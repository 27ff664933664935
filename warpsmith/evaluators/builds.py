"""What a candidate compiled, carried from one of its processes to the next.

Only sandboxed processes pack and unpack it. To the judge it is text, for that candidate alone.
"""

import base64
import io
import os
import zipfile
from pathlib import Path

MAX_BYTES = 8 << 20
_FOLDERS = (".cache/warpsmith", ".triton", ".cache/torch_extensions")
_TRITON_INDEX = "__grp__"  # it names its files by whole paths, and homes differ between sandboxes
_ANY_HOME = b"<home>"


class Builds:
    def __init__(self) -> None:
        self._carried: set[tuple[Path, int]] = set()

    def pack(self) -> str:
        """What has been built since the last packing, and came in no pack."""
        home, packed = Path.home(), io.BytesIO()
        paths = (path for folder in _FOLDERS for path in home.glob(f"{folder}/**/*"))
        fresh = {_version(path) for path in paths if path.is_file()} - self._carried
        self._carried |= fresh
        with zipfile.ZipFile(packed, "w") as archive:
            for path, modified in sorted(fresh):
                content = path.read_bytes()
                if path.name.startswith(_TRITON_INDEX):
                    content = content.replace(bytes(home), _ANY_HOME)
                entry = zipfile.ZipInfo(str(path.relative_to(home)))
                entry.comment = b"%d" % modified  # ninja rebuilds if one is off by 1 ns
                archive.writestr(entry, content, zipfile.ZIP_DEFLATED, compresslevel=1)
                if packed.tell() > MAX_BYTES:
                    return ""
        return base64.b64encode(packed.getvalue()).decode() if fresh else ""

    def unpack(self, text: str) -> None:
        """A file that is here already stays as it is, since it may be a loaded library."""
        home, archive = Path.home(), zipfile.ZipFile(io.BytesIO(base64.b64decode(text)))
        for entry in archive.infolist():
            if (path := home / entry.filename).exists():
                continue
            content = archive.read(entry)
            if path.name.startswith(_TRITON_INDEX):
                content = content.replace(_ANY_HOME, bytes(home))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            os.utime(path, ns=(int(entry.comment),) * 2)
            self._carried.add(_version(path))


def _version(path: Path) -> tuple[Path, int]:
    return path, path.stat().st_mtime_ns
