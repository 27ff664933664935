"""Collects the files that travel with a job. It reads them, and runs none."""

import json
import os
from pathlib import Path

from warpsmith.context.capture import MANIFEST, read_capture
from warpsmith.context.flashinfer.json_file import read_json, read_json_lines
from warpsmith.context.flashinfer.places import (
    SOL_DEFINITION,
    SOL_WORKLOADS,
    definition_file,
    workload_file,
)
from warpsmith.context.flashinfer.solution import read_solution
from warpsmith.context.neighbours import neighbours_of
from warpsmith.context.text import read_python, shown
from warpsmith.errors import BadInput, UnreadableFile
from warpsmith.kernels.catalog import op_names
from warpsmith.storage.work import MOST_FILE_BYTES
from warpsmith.tracing.model.traffic import is_model
from warpsmith.value import Value

OWN_FOLDER = "from"  # a keyword, so that no package of the user's has this name

Files = dict[str, str]


class Parcel(Value, frozen=True):
    """The fields of a `Submission` that name files, and the files."""

    target: str
    own: str | None
    files: Files


def pack(target: str, own: Path | None) -> Parcel:
    try:
        name, files = _target(target)
        own_name, own_files = _own(own) if own else (None, {})
    except OSError as error:
        raise UnreadableFile(f"Cannot read {shown(target)}: {error.strerror}.") from None
    files |= own_files
    if sum(len(text.encode(errors="replace")) for text in files.values()) > MOST_FILE_BYTES:
        raise BadInput(
            f"A job's files may have {MOST_FILE_BYTES >> 20} MiB in all, and those of {target} "
            "have more. Submit its parts one by one, or cut its workloads down."
        )
    return Parcel(target=name, own=own_name, files=files)


def _target(target: str) -> tuple[str, Files]:
    if target in op_names():
        return target, {}
    path = Path(target)
    for inside in (MANIFEST, SOL_DEFINITION):
        if target and (path / inside).exists():
            path /= inside
    if path.name == MANIFEST:
        return _capture(path.parent)
    if path.suffix.lower() in (".json", ".jsonl"):
        return _definition(path)
    if path.suffix.lower() == ".py":
        return shown(path.name), _with_neighbours(path)
    is_there = bool(target) and path.exists()
    if target.startswith("/") and (not is_there or is_model(target)):
        return target, {}  # a model's folder on the service's machine
    if is_there and is_model(target):
        raise BadInput(
            f"{target} is a model's folder, and weights do not travel with a job. Give the "
            "absolute path at which the workers have it, or its name on the hub. Or run "
            "`warpsmith capture` on it, and submit the folder that this writes."
        )
    if is_there or ("/" in target and not is_model(target)):
        raise UnreadableFile(
            f"{shown(target)} {'cannot travel with a job' if is_there else 'does not exist'}. "
            "Name a file that ends in .py, .json or .jsonl, or a capture's folder."
        )
    return target, {}  # a name on the hub, or an op that only the service knows


def _with_neighbours(path: Path) -> Files:
    files = {shown(path.name): (text := read_python(path))}
    for module in neighbours_of(text, path):
        if module.text or Path(module.filename).exists():  # a package needs no __init__.py
            name = module.name.replace(".", "/")
            name += "/__init__.py" if module.package == module.name else ".py"
            if files.setdefault(name, module.text) != module.text:
                raise BadInput(
                    f"{shown(path)} links to a file that imports another {name}. Rename the link."
                )
    return files


def _capture(folder: Path) -> tuple[str, Files]:
    capture, files = read_capture(folder), Files()
    names = {f"{part.name}.py" for part in capture.parts}
    for path in sorted(path for path in folder.iterdir() if path.name in names):
        files |= _with_neighbours(path)
    if not files:
        raise BadInput(f"{folder} has none of its context files. Run `warpsmith capture` again.")
    files[MANIFEST], name = capture.model_dump_json(), _name_of(folder)
    return f"{name}/{MANIFEST}", {f"{name}/{each}": text for each, text in files.items()}


def _definition(target: Path) -> tuple[str, Files]:
    """Side by side, where the reader looks for them outside of a trace's folders."""
    takes_all = target.suffix.lower() == ".jsonl"
    path = definition_file(target) if takes_all else target
    workloads = target if takes_all else workload_file(path)
    names = [shown(path.name), f"{shown(path.stem)}.jsonl"]
    if path.name == SOL_DEFINITION:
        names = [f"{_name_of(path.parent)}/{name}" for name in (SOL_DEFINITION, SOL_WORKLOADS)]
    files = {}
    if takes_all or workloads.exists():
        for place, line in read_json_lines(workloads).items():
            if _names_a_file(line):
                raise BadInput(
                    f"{place}: an input comes from a safetensors file, and only text travels with "
                    'a job. Make it "random", or run `warpsmith optimize` where the file is.'
                )
        files[names[1]] = _json_text(workloads)
    read_json(path)
    return names[takes_all], files | {names[0]: _json_text(path)}


def _own(path: Path) -> tuple[str, Files]:
    name = f"{OWN_FOLDER}/{shown(path.name)}"
    if path.suffix.lower() != ".json":
        return name, {name: read_python(path)}
    sources, files = read_solution(path).sources, {name: _json_text(path)}
    for source in (each for each in sources if not each.content):
        relative = Path(source.path)
        # The service refuses a solution that reaches out of its folder. Nothing there is sent.
        is_inside = not relative.is_absolute() and ".." not in relative.parts
        beside = path.parent / relative
        if is_inside and relative.suffix == ".py" and (source.content is None or beside.exists()):
            files[f"{OWN_FOLDER}/{relative.as_posix()}"] = read_python(beside)
    return name, files


def _names_a_file(value: object) -> bool:
    return isinstance(value, dict) and (
        value.get("type") == "safetensors" or any(map(_names_a_file, value.values()))
    )


def _json_text(path: Path) -> str:
    """As it is laid out, so that the service's messages name the right lines."""
    data = path.read_bytes()
    return data.decode(json.detect_encoding(data))


def _name_of(folder: Path) -> str:
    return shown(Path(os.path.abspath(folder)).name) or "root"  # noqa: PTH100 - keeps a link's name
