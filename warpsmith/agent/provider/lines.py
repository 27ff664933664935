"""The two JSON Lines files of OpenAI's Batch API."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError, model_validator

from warpsmith.errors import BadInput, UnreadableFile

# Not splitlines(), which also breaks at characters that a JSON string may hold.
_LINE_END = re.compile(r"\r\n?|\n")


class Line(BaseModel, frozen=True, extra="allow"):
    custom_id: str = Field(pattern=r"^[^\x00]*$")


class Message(BaseModel, frozen=True, extra="allow"):
    role: str
    content: str


class Body(BaseModel, frozen=True, extra="allow"):
    model: str
    messages: list[Message] = Field(min_length=1)

    @model_validator(mode="after")
    def _limits_are_counts(self) -> "Body":
        """llama.cpp ignores a limit of another type, and writes until its context is full."""
        for name in ("max_tokens", "max_completion_tokens"):
            limit = (self.model_extra or {}).get(name)
            if limit is not None and type(limit) is not int:
                raise ValueError(f"{name} must be a whole number, and is {json.dumps(limit)[:40]}")
        return self


class RequestLine(Line, frozen=True):
    method: str = "POST"
    url: str = "/v1/chat/completions"
    body: Body


class Response(BaseModel, frozen=True, extra="allow"):
    status_code: int = 200
    body: Any = None


class ResultLine(Line, frozen=True):
    response: Response | None = None
    error: Any = None


L = TypeVar("L", RequestLine, ResultLine)


def read_lines(path: Path, kind: type[L]) -> tuple[dict[int, L], list[str]]:
    """The lines of that kind by their numbers, and what is wrong with each of the others."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UnreadableFile(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    # Windows PowerShell writes UTF-16 when it redirects a download. A byte that is not text
    # becomes an escape that JSON lacks, so it fails its own line and changes no code in silence.
    text = data.decode(json.detect_encoding(data), errors="backslashreplace")
    lines, faults = {}, []
    for number, line in enumerate(_LINE_END.split(text), 1):
        try:
            # Files that were joined bring a byte-order mark each.
            if content := line.lstrip("\ufeff").strip():
                lines[number] = _parsed(content, kind)
        except (ValueError, RecursionError) as error:
            faults.append(f"{path}, line {number}: {error}")
    if faults and 1 not in lines:
        _refuse_plain_json(path, text)
    return lines, faults


def lines_to_keep(path: Path, kind: type[L]) -> list[L]:
    """Of a file that is about to be written, which must hold nothing else."""
    if not path.exists():
        return []
    if not path.is_file():
        raise UnreadableFile(f"Cannot write {path}: it is not a plain file. Give another name.")
    lines, faults = read_lines(path, kind)
    if faults and lines:
        raise BadInput(f"{faults[0]}. Mend or delete that line, and the others will be kept.")
    if faults:
        noun = "requests" if kind is RequestLine else "results"
        raise BadInput(f"{faults[0]}. It is no file of {noun}, so give another name to write to.")
    return list(lines.values())


def write_lines(path: Path, lines: Sequence[Line]) -> None:
    """Whole or not at all."""
    target = Path(os.path.realpath(path))  # or a link would be replaced, and its file left stale
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        draft.write_text(
            "".join(json.dumps(line.model_dump()) + "\n" for line in lines), encoding="utf-8"
        )
        draft.replace(target)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise UnreadableFile(
            f"Cannot write {path}: {error.strerror}. Name another file."
        ) from error


def _refuse_plain_json(path: Path, text: str) -> None:
    """The right values, as an array or as `jq` prints them."""
    with suppress(ValueError, RecursionError):
        value, end = json.JSONDecoder().raw_decode(text.lstrip())
        first = value[0] if isinstance(value, list) and value else value
        is_one_line = first is value and "\n" not in text.lstrip()[:end]
        if isinstance(first, dict) and "custom_id" in first and not is_one_line:
            form, program = ("indented JSON", ".") if first is value else ("a JSON array", ".[]")
            raise BadInput(
                f"{path}, line 1: it is {form}, but a batch file has one object on each line. "
                f"Convert it with `jq -c '{program}'`."
            )


def _parsed(line: str, kind: type[L]) -> L:
    try:
        fields: object = json.loads(line)
    except json.JSONDecodeError as error:
        if line.startswith("\\x", error.pos):
            byte = line[error.pos : error.pos + 4]
            raise ValueError(f"{byte} is not text, so the file must be saved as UTF-8") from None
        if error.msg == "Extra data" and line.startswith("{", error.pos):
            raise ValueError(f"a line break is missing before column {error.colno}") from None
        raise ValueError(
            f"it is not JSON, or was cut off ({error.msg.removesuffix(' at')} at column "
            f"{error.colno})"
        ) from None
    if not isinstance(fields, dict):
        raise ValueError("it is not a JSON object")
    if kind is ResultLine and {"response", "error"}.isdisjoint(fields):
        raise ValueError("it has neither `response` nor `error`")
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        field, problem = ".".join(map(str, fault["loc"])), fault["msg"]
        raise ValueError(f"{field}: {problem.removeprefix('Value error, ')}") from None
