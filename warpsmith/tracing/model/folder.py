"""Writes a capture's files, and never over someone's work."""

from collections.abc import Mapping
from pathlib import Path

from warpsmith.context.capture import MANIFEST, Capture, read_capture
from warpsmith.errors import BadInput
from warpsmith.tracing.model.parts import digest_of


def replaceable_in(folder: Path) -> list[Path]:
    """The files of an earlier capture, if none of them has been edited."""
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder} is a file. Give --out a folder.")
    if not (folder / MANIFEST).exists():
        return []
    digests = {f"{part.name}.py": part.digest for part in read_capture(folder).parts}
    paths = [path for path in folder.iterdir() if path.name in digests]
    for path in paths:
        if digest_of(path.read_text(encoding="utf-8-sig", errors="replace")) != digests[path.name]:
            raise BadInput(f"{path} was edited since its capture. Move it, or give another --out.")
    return paths


def write_capture(folder: Path, capture: Capture, texts: Mapping[str, str]) -> None:
    earlier = replaceable_in(folder)
    files = {folder / f"{name}.py": text for name, text in texts.items()}
    if taken := [path for path in files if path.exists() and path not in earlier]:
        raise BadInput(f"{taken[0]} is not from a capture. Move it, or give another --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in earlier:
            path.unlink()
        (folder / MANIFEST).write_text(capture.model_dump_json(indent=2) + "\n", encoding="utf-8")
        for path, text in files.items():
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"Cannot write to {folder}: {error.strerror}. Give another --out.") from None
