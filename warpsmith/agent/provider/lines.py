"""The two JSON Lines files of OpenAI's Batch API."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from warpsmith.errors import UnreadableFile


class Line(BaseModel, frozen=True, extra="allow"):
    custom_id: str = Field(pattern=r"^[^\x00]*$")


class Body(BaseModel, frozen=True, extra="allow"):
    model: str
    messages: list[dict[str, str]]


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


def read_lines(path: Path, kind: type[L]) -> tuple[list[L], list[str]]:
    """The lines of that kind, and what is wrong with each of the others."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UnreadableFile(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    # Windows PowerShell writes UTF-16 when it redirects a download.
    text = data.decode(json.detect_encoding(data), errors="replace")
    lines, faults = [], []
    # Not splitlines(), which also breaks at characters that a JSON string may hold.
    for number, line in enumerate(text.split("\n"), 1):
        try:
            lines += [_parsed(line, kind)] if line.strip() else []
        except (ValueError, RecursionError) as error:
            faults.append(f"{path}, line {number}: {error}")
    return lines, faults


def write_lines(path: Path, lines: Sequence[Line]) -> None:
    """Whole or not at all."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(
            "".join(json.dumps(line.model_dump()) + "\n" for line in lines), encoding="utf-8"
        )
        draft.replace(path)
    except OSError as error:
        raise UnreadableFile(
            f"Cannot write {path}: {error.strerror}. Name another file."
        ) from error


def _parsed(line: str, kind: type[L]) -> L:
    try:
        fields: object = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON, or was cut off ({error.msg})") from None
    if kind is ResultLine and isinstance(fields, dict) and {"response", "error"}.isdisjoint(fields):
        raise ValueError("it has neither `response` nor `error`")
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(
            f"{'.'.join(map(str, fault['loc'])) or 'the line'}: {fault['msg']}"
        ) from None
