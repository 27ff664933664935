"""What a candidate compiled, carried from one of its processes to the next.

Only sandboxed processes pack and unpack it. To the judge it is text, for that candidate alone.
"""

import base64
import io
import zipfile
from pathlib import Path

MAX_BYTES = 8 << 20
_FOLDERS = (".cache/warpsmith", ".triton")


def pack_builds() -> str:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for folder in _FOLDERS:
            for path in Path.home().glob(f"{folder}/**/*"):
                if path.is_file() and packed.tell() < MAX_BYTES:
                    archive.write(path, path.relative_to(Path.home()))
    return base64.b64encode(packed.getvalue()).decode() if packed.tell() < MAX_BYTES else ""


def unpack_builds(text: str) -> None:
    if text:
        zipfile.ZipFile(io.BytesIO(base64.b64decode(text))).extractall(Path.home())
