"""The file that `warpsmith export` writes. It takes torch, so a child process renders it."""

import re
import subprocess
import sys
from collections.abc import Sequence
from hashlib import sha256
from threading import BoundedSemaphore, Lock
from urllib.parse import quote

from fastapi import Response
from pydantic import TypeAdapter

from warpsmith.errors import ServiceFailed
from warpsmith.storage.records import Release

EXPORT_SECONDS = 120
MOST_WAITING = 4  # each holds one of the 40 threads that all pages and the API share
MOST_KEPT = 64  # files, of about 100 kB each
_RELEASES = TypeAdapter(Sequence[Release])
_kept: dict[bytes, bytes] = {}
_places = BoundedSemaphore(MOST_WAITING)
_one_at_a_time = Lock()  # each child takes half a gigabyte, and any reader may ask for one


def download(releases: Sequence[Release]) -> Response:
    content = _file_of(_RELEASES.dump_json(releases))
    name = f"{releases[-1].context.name}.py"
    plain, whole = re.sub(r"[^\w .+-]", "_", name, flags=re.ASCII), quote(name, safe="")
    disposition = f"attachment; filename=\"{plain}\"; filename*=UTF-8''{whole}"
    return Response(content, 200, {"Content-Disposition": disposition}, "text/x-python")


def _file_of(releases: bytes) -> bytes:
    """One that is kept waits for no other."""
    if content := _kept.get(key := sha256(releases).digest()):
        return content
    if not _places.acquire(blocking=False):
        raise ServiceFailed("Other downloads are being prepared. Try again in a minute.")
    try:
        with _one_at_a_time:
            content = _kept[key] = _kept.get(key) or _exported(releases)
            if len(_kept) > MOST_KEPT:
                del _kept[next(iter(_kept))]
            return content
    finally:
        _places.release()


def _exported(releases: bytes) -> bytes:
    command, cure = [sys.executable, "-P", "-m", __name__], "Try again, or run `warpsmith export`."
    try:
        child = subprocess.run(command, input=releases, capture_output=True, timeout=EXPORT_SECONDS)
    except subprocess.TimeoutExpired:
        raise ServiceFailed(f"The export took over {EXPORT_SECONDS} seconds. {cure}") from None
    if child.returncode:
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ServiceFailed(f"The export failed: {cause or 'it was killed'}. {cure}")
    return child.stdout


if __name__ == "__main__":
    from warpsmith.shipping.export import render_export

    sys.stdout.buffer.write(
        render_export(_RELEASES.validate_json(sys.stdin.buffer.read())).encode()
    )
