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


def pack_builds() -> str:
    home, packed = Path.home(), io.BytesIO()
    paths = [path for folder in _FOLDERS for path in home.glob(f"{folder}/**/*") if path.is_file()]
    with zipfile.ZipFile(packed, "w") as archive:
        for path in paths:
            content = path.read_bytes()
            if path.name.startswith(_TRITON_INDEX):
                content = content.replace(bytes(home), _ANY_HOME)
            entry = zipfile.ZipInfo(str(path.relative_to(home)))
            entry.comment = b"%d" % path.stat().st_mtime_ns  # ninja rebuilds if one is off by 1 ns
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED, compresslevel=1)
            if packed.tell() > MAX_BYTES:
                return ""
    return base64.b64encode(packed.getvalue()).decode() if paths else ""


def unpack_builds(text: str) -> None:
    """A file that is here already stays as it is, since it may be a loaded library."""
    home, archive = Path.home(), zipfile.ZipFile(io.BytesIO(base64.b64decode(text)))
    for entry in archive.infolist():
        path, content = home / entry.filename, archive.read(entry)
        if path.name.startswith(_TRITON_INDEX):
            content = content.replace(_ANY_HOME, bytes(home))
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            os.utime(path, ns=(int(entry.comment),) * 2)
